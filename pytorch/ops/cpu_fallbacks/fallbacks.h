#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

// CPU forms: what to run in place of an op that only an accelerator has a kernel for. They are made
// of ordinary ops, so on a GPU they also serve to avoid cuDNN. The replayer's Launcher runs them,
// in a child process.
namespace torchrepro::ops::cpu_fallbacks {

// An op's arguments, by the names in its schema.
class Arguments {
 public:
  Arguments(const c10::FunctionSchema& schema, const c10::Stack& stack)
      : schema_(schema), stack_(stack) {}

  // None where the schema has no such argument.
  [[nodiscard]] c10::IValue operator[](std::string_view name) const {
    const auto index = schema_.argumentIndexWithName(name);
    return index ? stack_.at(*index) : c10::IValue();
  }

  // Undefined where the argument is None.
  [[nodiscard]] at::Tensor tensor(std::string_view name) const {
    return (*this)[name].isNone() ? at::Tensor() : (*this)[name].toTensor();
  }

  [[nodiscard]] bool wants(std::string_view mask, size_t result) const {
    return (*this)[mask].toBoolList().get(result);
  }

 private:
  const c10::FunctionSchema& schema_;
  const c10::Stack& stack_;
};

// An empty or undefined tensor stands for a result that only the real kernel can make, such as a
// reserve.
using Results = c10::Stack;

struct Fallback {
  std::string_view op;  // Without "aten::", with any overload.
  Results (*run)(const Arguments&);
};

// One table for each family, in the file of that name.
std::span<const Fallback> attention();
std::span<const Fallback> norms();
std::span<const Fallback> others();
std::span<const Fallback> rnn();
std::span<const Fallback> rnn_cells();

std::vector<Fallback> all();

// Null if the op has none.
const Fallback* find(std::string_view full_name);

// Whether forms ignore this argument: it holds a kernel's private state.
bool ignores(std::string_view parameter);

// Whether, above zero, this argument means a dropout mask that no form can rebuild.
bool is_dropout(std::string_view parameter);

// Changes arguments that CUDA reads in a way of its own into those that mean the same to the CPU.
void adapt(const c10::FunctionSchema& schema, c10::Stack& stack);

// Runs an op whose half-precision arguments the CPU refuses, in float32. Returns false, and leaves
// the stack alone, if it has none. The results stay in float32.
bool run_widened(const c10::OperatorHandle& op, c10::Stack& stack);

// The gradients of `forward` at these inputs, found by autograd. An undefined input or a result
// with an undefined gradient takes no part.
std::vector<at::Tensor> gradients(
    const std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>& forward,
    std::vector<at::Tensor> inputs, const std::vector<at::Tensor>& result_gradients);

// In float32 if it is narrower, as kernels compute.
at::Tensor widened(const at::Tensor& tensor);

}  // namespace torchrepro::ops::cpu_fallbacks
