#include "replayer/analysis/faults/locate.h"

#include <algorithm>

#include "base/text.h"
#include "formats/kernel_launch.h"
#include "formats/process_end.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/model_findings.h"
#include "replayer/engine/triton_helper.h"

namespace torchrepro {
namespace {

using FaultEvidence = KernelFault::Evidence;

std::optional<Failed> find_refused_launch(const Capture& capture) {
  const auto op = std::ranges::find(capture.ops, Ending::kRaised, &Op::ending);
  if (!capture.end.devices_healthy || op == capture.ops.end() || !is_refused_launch(op->error) ||
      !find_oversized_grid(capture, *op)) {
    return std::nullopt;
  }
  Failed failure = fault_in(capture, op - capture.ops.begin(),
                            {FaultEvidence::kRefusedLaunch, /*is_examined=*/true});
  failure.message = first_line(op->error);
  return failure;
}

std::optional<Failed> find_fault_by_marks(const Capture& capture) {
  const auto& stop = capture.device_stop;
  if (!stop || !is_made_by_kernel(device_error_text(capture))) return std::nullopt;
  if (stop->freed && met_illegal_address(capture))
    return fault_in(capture, stop->freed->op, {FaultEvidence::kFreedMemory, /*is_examined=*/true});
  if (!stop->inside_op) return std::nullopt;
  // The launch of a graph whose ops are unknown names no kernel.
  const Op& op = capture.ops[*stop->inside_op];
  if (is_opaque_launch(capture, op) && !is_triton_launch(capture, op)) return std::nullopt;
  return fault_in(capture, *stop->inside_op, {FaultEvidence::kMarks});
}

bool was_never_reached(const Capture& capture, size_t op) {
  const auto& stop = capture.device_stop;
  return stop && stop->first_not_run && op >= *stop->first_not_run &&
         !device_of(capture, capture.ops[op]).is_cpu() && !raised_by_itself(capture.ops[op]) &&
         !may_have_been_running(capture, op);
}

}  // namespace

bool may_have_been_running(const Capture& capture, size_t op) {
  return !capture.device_stop || std::ranges::binary_search(capture.device_stop->ops, op);
}

Failed fault_in(const Capture& capture, size_t op, KernelFault fault) {
  std::string error = fact(capture, facts::kDeviceError);
  if (error.empty()) error = fact(capture, facts::kReported);
  return {.op = op,
          .message = first_line(error),
          .error_kind = capture.end.error,
          .fault = std::move(fault)};
}

std::optional<Failed> recorded_fault(const Capture& capture) {
  if (auto stored = stored_fault(capture)) return stored;
  if (auto refused = find_refused_launch(capture)) return refused;
  return find_fault_by_marks(capture);
}

void overrule_by_recording(const Capture& capture, Replay& replay) {
  const Failed* found = replay.failure();
  auto fault = recorded_fault(capture);
  // A replay in the gpu mode has repeated the error, and cannot name an op.
  if (found != nullptr && !found->op) return;
  if (found != nullptr && found->bad_element && !found->unnoticed &&
      may_have_been_running(capture, *found->op))
    return;
  if (fault) {
    replay.is_from_recording = found == nullptr || found->op != fault->op;
    replay.outcome = std::move(*fault);
  } else if (found != nullptr && was_never_reached(capture, *found->op)) {
    replay.outcome = Inconclusive{Inconclusive::Reason::kNeverReached, found->op, found->message};
  }
}

bool has_kernel_script(const Capture& capture, const Failed& failure) {
  if (!failure.fault || failure.fault->evidence == FaultEvidence::kFreedMemory) return false;
  const Op& op = capture.ops[*failure.op];
  const Operator& recorded = operator_of(capture, op);
  if (is_opaque_launch(recorded)) return is_repeatable_triton_launch(capture, op);
  return recorded.effect == Effect::kExternal && !ops::is_collective(recorded.name);
}

std::optional<OversizedGrid> find_oversized_grid(const Capture& capture, const Op& op) {
  if (const auto launch = launch_of(capture, op)) {
    const Shape& grid = launch->triton.grid;
    for (size_t dim = 1; dim < grid.size(); ++dim) {
      if (grid[dim] > kMostBlocksAcross) return OversizedGrid{.dim = dim, .size = grid[dim]};
    }
    return std::nullopt;
  }
  // Kernels spread the leading dimensions, such as the batch and the heads, across the grid. The
  // last dimension goes along the grid's first, which has no such limit.
  const auto tensors = named_tensors_of(capture, op);
  for (const NamedTensor& tensor : tensors) {
    for (size_t dim = 0; dim + 1 < tensor.view.sizes.size(); ++dim) {
      if (tensor.view.sizes[dim] > kMostBlocksAcross)
        return OversizedGrid{.tensor = tensor.name, .dim = dim, .size = tensor.view.sizes[dim]};
    }
  }
  for (const NamedTensor& tensor : tensors) {
    if (tensor.view.sizes.size() < 3) continue;
    const int64_t size = element_count(std::span(tensor.view.sizes).first(2));
    if (size > kMostBlocksAcross)
      return OversizedGrid{.tensor = tensor.name, .dims = 2, .size = size};
  }
  return std::nullopt;
}

std::vector<std::pair<std::string, int64_t>> find_huge_tensors(const Capture& capture,
                                                               const Op& op) {
  auto tensors = named_tensors_of(capture, op);
  if (!is_opaque_launch(capture, op))
    for_each_view(op.results, [&](const View& view) { tensors.push_back({"the result", view}); });
  std::vector<std::pair<std::string, int64_t>> huge;
  for (const NamedTensor& tensor : tensors) {
    const int64_t elements = std::max(element_count(tensor.view.sizes),
                                      extent(tensor.view).size() / info(tensor.view.dtype).size);
    if (elements > INT32_MAX) huge.emplace_back(tensor.name, elements);
  }
  return huge;
}

}  // namespace torchrepro
