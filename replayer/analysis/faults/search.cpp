#include "replayer/analysis/faults/search.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "formats/process_end.h"
#include "pytorch/device/cuda.h"
#include "pytorch/device/device.h"
#include "pytorch/ops/moves.h"
#include "replayer/analysis/faults/examine.h"
#include "replayer/analysis/faults/locate.h"
#include "replayer/analysis/late_snapshots.h"
#include "replayer/analysis/serialization.h"
#include "replayer/engine/enter_mode.h"
#include "replayer/engine/interpreter.h"
#include "replayer/engine/triton_helper.h"

namespace torchrepro {
namespace {

// An access that is closer to its tensor usually lands in a neighbour, and so does not fault.
constexpr int64_t kFarOutside = 64 << 20;
constexpr size_t kMostTritonLaunches = 8;
constexpr size_t kMostOpsRunAgain = 2000;

struct Rerun {
  std::optional<size_t> faulted;
  DeviceStop::Rerun result = DeviceStop::Rerun::kNotRun;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rerun, faulted, result)

// Runs the given ops in the blocking mode. Of the earlier ops, only those that move known values
// run.
class Rerunner final : private replayer::Observer {
 public:
  Rerunner(const Capture& capture, const ReplayOptions& options, c10::Device target)
      : capture_(capture),
        target_(target),
        interpreter_(capture, options, Depth::kEverything, target, *this) {}

  Rerun run(const std::vector<size_t>& ops) {
    for (size_t op = 0; op <= ops.back(); ++op) {
      interpreter_.load(op);
      is_suspect_ = std::ranges::binary_search(ops, op);
      is_suspect_ || moves_known_values(capture_.ops[op]) ? interpreter_.execute(op)
                                                          : interpreter_.invalidate_outputs(op);
      if (const auto error = device::wait(target_)) {
        const bool is_as_in_job =
            device_error_text(capture_).find(first_line(*error)) != std::string::npos;
        return {is_suspect_ && is_as_in_job ? std::optional(op) : std::nullopt};
      }
      interpreter_.release(op);
    }
    return {.result = result_};
  }

 private:
  bool moves_known_values(const Op& op) {
    return ops::move_of(capture_, op) != nullptr && interpreter_.memory().knows_inputs_of(op);
  }

  void ran(const replayer::Call& call, const torch::jit::Stack& /*results*/) override {
    if (is_suspect_ && !is_known(call.inputs) && result_ == DeviceStop::Rerun::kPassed)
      result_ = DeviceStop::Rerun::kPassedOnPlaceholders;
  }
  void raised(const replayer::Call& /*call*/, const std::string& /*message*/) override {
    note_not_run();
  }
  void skipped(const replayer::Call& /*call*/, replayer::Skip /*why*/,
               const std::string& /*detail*/) override {
    note_not_run();
  }
  void note_not_run() {
    if (is_suspect_) result_ = DeviceStop::Rerun::kNotRun;
  }

  const Capture& capture_;
  c10::Device target_;
  replayer::Interpreter interpreter_;
  bool is_suspect_ = false;
  DeviceStop::Rerun result_ = DeviceStop::Rerun::kPassed;
};

std::optional<Failed> interpret_triton_launches(const Capture& capture, JobTensors& device,
                                                const ReplayOptions& options) {
  const auto is_triton = [&](size_t op) { return can_run_triton(capture, capture.ops[op]); };
  for (const size_t op : capture.device_stop->ops | std::views::filter(is_triton) |
                             std::views::take(kMostTritonLaunches)) {
    Capture with_inputs = capture;
    add_inputs_of(with_inputs, op, device);
    Failed failure = fault_in(capture, op, {KernelFault::Evidence::kInterpreter});
    examine_fault(with_inputs, failure, options);
    const auto& access = failure.fault->access;
    if (access && (access->kind == StrayAccess::Kind::kAssert ||
                   (met_illegal_address(capture) && std::abs(access->distance) >= kFarOutside))) {
      return failure;
    }
  }
  return std::nullopt;
}

Rerun run_again_on_gpu(Capture capture, JobTensors& device, ReplayOptions options) {
  const auto& ops = capture.device_stop->ops;
  // The job ran Inductor's kernels in place of these ops, so their own kernels prove nothing.
  const auto is_compiled = [&](size_t op) {
    return is_in_inductor_graph(capture, capture.ops[op]);
  };
  if (ops.size() > kMostOpsRunAgain || std::ranges::any_of(ops, is_compiled)) return {};
  int64_t room = device.most_bytes_read();
  for (const size_t op : ops) {
    for_each_read(capture, capture.ops[op], [&](const View& view) {
      room -= std::min(extent(view).size(), device.most_bytes_kept());
    });
    if (room >= 0) add_inputs_of(capture, op, device);
  }
  device.lend_device(device_of(capture, capture.ops[ops.front()]));
  device::cuda::load_torch_kernels();
  options.mode = Mode::kBlocking;
  options.memory = 0;  // CUDA maps far more address space than it uses.
  const auto rerun = sandbox::result_of_child<Rerun>(options.timeout, [&] {
    // The object is never destroyed, because freeing the tensors of a dead device may abort.
    static auto* const rerunner =
        new Rerunner(capture, options, replayer::enter_mode(capture, options).value());
    return rerunner->run(ops);
  });
  const bool is_valid = rerun && rerun->result <= DeviceStop::Rerun::kPassedOnPlaceholders &&
                        (!rerun->faulted || std::ranges::binary_search(ops, *rerun->faulted));
  return is_valid ? *rerun : Rerun();
}

}  // namespace

std::optional<Failed> search_for_fault(Capture& capture, JobTensors& device,
                                       const ReplayOptions& options) {
  if (!capture.device_stop || capture.device_stop->ops.empty() ||
      !is_made_by_kernel(device_error_text(capture)))
    return std::nullopt;
  if (auto found = interpret_triton_launches(capture, device, options)) return found;
  const auto [faulted, result] = run_again_on_gpu(capture, device, options);
  debug_log("{} ops may have faulted. When they were run again, {}",
            capture.device_stop->ops.size(), faulted ? "one faulted" : "none faulted");
  if (faulted) return fault_in(capture, *faulted, {KernelFault::Evidence::kRerun});
  capture.device_stop->rerun = result;
  return std::nullopt;
}

}  // namespace torchrepro
