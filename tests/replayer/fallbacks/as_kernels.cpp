// Registers each CPU fallback as the CPU kernel of its op, so that Python tests can call it by
// name.
#include <torch/library.h>

#include "pytorch/ops/cpu_fallbacks/fallbacks.h"
#include "replayer/engine/memory.h"

namespace torchrepro::ops::cpu_fallbacks {
namespace {

void run_fallback(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  for (auto& result : find(c10::toString(op.operator_name()))->run({op.schema(), arguments})) {
    stack->push_back(std::move(result));
  }
}

// Returns `result` as a replay would store it, if the job's result had the dtype and strides of
// `recorded`.
at::Tensor as_recorded(const at::Tensor& result, const at::Tensor& recorded) {
  const View view{0, static_cast<DType>(recorded.scalar_type()), recorded.storage_offset(),
                  recorded.sizes().vec(), recorded.strides().vec()};
  Capture capture{.storages = {{{"cuda", 0}}}};
  capture.ops.emplace_back().results = {{view}};
  replayer::Memory memory(capture, c10::kCPU);
  TORCH_CHECK(memory.bind(view, result), "its shape is ", result.sizes(), ", not ", view.sizes);
  return memory.tensor(view);
}

TORCH_LIBRARY(fallbacks, library) { library.def("as_recorded", as_recorded); }

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  for (const auto& fallback : all()) {
    library.impl(std::string(fallback.op).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<run_fallback>());
  }
}

}  // namespace
}  // namespace torchrepro::ops::cpu_fallbacks
