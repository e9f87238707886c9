// Registers each CPU form as the CPU kernel of its op, so that Python tests can call it by name.
#include <torch/library.h>

#include "replayer/cpu_forms/forms.h"

namespace torchrepro::replayer::cpu_forms {
namespace {

void run_form(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  for (auto& result : find(c10::toString(op.operator_name()))->run({op.schema(), arguments})) {
    stack->push_back(std::move(result));
  }
}

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  for (const auto& form : all()) {
    library.impl(std::string(form.op).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<run_form>());
  }
}

}  // namespace
}  // namespace torchrepro::replayer::cpu_forms
