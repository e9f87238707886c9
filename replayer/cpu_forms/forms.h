#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

// CPU forms: what to run in place of an op that only an accelerator has a kernel for.
namespace torchrepro::replayer::cpu_forms {

// An op's arguments, by the names in its schema.
class Arguments {
 public:
  Arguments(const c10::FunctionSchema& schema, const c10::Stack& stack)
      : schema_(schema), stack_(stack) {}

  [[nodiscard]] const c10::IValue& operator[](std::string_view name) const {
    return stack_.at(schema_.argumentIndexWithName(name).value());
  }

  // Undefined where the argument is None.
  [[nodiscard]] at::Tensor tensor(std::string_view name) const {
    return (*this)[name].isNone() ? at::Tensor() : (*this)[name].toTensor();
  }

 private:
  const c10::FunctionSchema& schema_;
  const c10::Stack& stack_;
};

using Results = c10::Stack;

struct Form {
  std::string_view op;  // Without "aten::", with any overload.
  Results (*run)(const Arguments&);
};

// One table for each family, in the file of that name.
std::span<const Form> rnn_cells();

// Replaces the arguments on the stack by the results, if the op has a CPU form.
bool run(const c10::OperatorHandle& op, c10::Stack& stack);

}  // namespace torchrepro::replayer::cpu_forms
