#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

// A CPU fallback computes the results of an op that has a kernel only for an accelerator. Fallbacks
// are made of ordinary ops, so on a GPU they also serve to avoid cuDNN. The replayer's Launcher
// runs them, in a child process.
namespace torchrepro::ops::cpu_fallbacks {

// Gives access to an op's arguments by their names in its schema.
class Arguments {
 public:
  Arguments(const c10::FunctionSchema& schema, const c10::Stack& stack)
      : schema_(schema), stack_(stack) {}

  // Returns None if the schema has no such argument.
  [[nodiscard]] c10::IValue operator[](std::string_view name) const {
    const auto index = schema_.argumentIndexWithName(name);
    return index ? stack_.at(*index) : c10::IValue();
  }

  // Returns an undefined tensor if the argument is None.
  [[nodiscard]] at::Tensor tensor(std::string_view name) const {
    return (*this)[name].isNone() ? at::Tensor() : (*this)[name].toTensor();
  }

  // Returns true if the list of booleans `mask`, such as "output_mask", asks for this result.
  [[nodiscard]] bool wants(std::string_view mask, size_t result) const {
    return (*this)[mask].toBoolList().get(result);
  }

 private:
  const c10::FunctionSchema& schema_;
  const c10::Stack& stack_;
};

// The op's results, in the order of its schema. An empty or undefined tensor replaces a result that
// only the real kernel can make, such as cuDNN's reserve space.
using Results = c10::Stack;

struct Fallback {
  std::string_view op;  // The name without "aten::", and with the overload if there is one.
  Results (*run)(const Arguments&);
};

// Each family of ops has one table of fallbacks, in the source file of the same name.
std::span<const Fallback> attention();
std::span<const Fallback> norms();
std::span<const Fallback> others();
std::span<const Fallback> rnn();
std::span<const Fallback> rnn_cells();

// Returns the fallbacks of all families.
std::vector<Fallback> all();

// Returns the fallback for a name such as "aten::mm.dtype", or null if the op has no fallback.
const Fallback* find(std::string_view full_name);

// Returns true if the parameter holds a kernel's private state, which fallbacks do not read.
bool ignores(std::string_view parameter);

// Returns true if the parameter is a dropout rate. No fallback can rebuild the kernel's dropout
// mask, so the results differ from the job's if the rate is above zero.
bool is_dropout(std::string_view parameter);

// Rewrites arguments that CUDA and the CPU interpret differently, so that the CPU kernel does what
// the CUDA kernel did.
void adapt_cuda_arguments(const c10::FunctionSchema& schema, c10::Stack& stack);

// Runs the op in float32, for a CPU kernel that rejects half precision. The results stay in
// float32. Returns false, and leaves the stack unchanged, if no argument is in half precision.
bool run_widened(const c10::OperatorHandle& op, c10::Stack& stack);

// Uses autograd to compute the gradient of `forward` for each input. An undefined input, or a
// result whose gradient is undefined, is skipped.
std::vector<at::Tensor> gradients(
    const std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>& forward,
    std::vector<at::Tensor> inputs, const std::vector<at::Tensor>& result_gradients);

// Converts a half-precision tensor to float32, which is what kernels compute in. Returns any other
// tensor unchanged.
at::Tensor widened(const at::Tensor& tensor);

}  // namespace torchrepro::ops::cpu_fallbacks
