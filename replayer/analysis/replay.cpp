#include "replayer/analysis/replay.h"

#include <fmt/format.h>

#include <csignal>

#include "base/debug_log.h"
#include "base/signals.h"
#include "pytorch/device/cuda.h"
#include "replayer/analysis/failure_finder.h"
#include "replayer/analysis/serialization.h"
#include "replayer/engine/enter_mode.h"

namespace torchrepro {
namespace {

using replayer::Progress;
using Reason = Inconclusive::Reason;

Replay replay_here(const Capture& capture, const ReplayOptions& options, Depth depth,
                   Progress& progress) {
  const auto target = replayer::enter_mode(capture, options);
  if (!target) return {Inconclusive{Reason::kNoGpu}};
  // The finder is never destroyed, because freeing the tensors of a dead device may abort the
  // process.
  static auto* const finder =
      new analysis::FailureFinder(capture, options, depth, *target, progress);
  return {finder->run(), c10::DeviceTypeName(target->type(), /*lower_case=*/true)};
}

Outcome outcome_of_crash(const Capture& capture, const Progress& progress, int signal, Mode mode) {
  const auto name = signal_name(signal);
  if (signal == SIGKILL || signal == SIGINT || signal == SIGTERM || !progress.in_kernel)
    return Inconclusive{Reason::kKilled, {}, name};
  const Op& op = capture.ops.at(progress.op);
  if (mode == Mode::kGpu && !device_of(capture, op).is_cpu())
    return Inconclusive{Reason::kCrashedOnDevice, {}, name};
  if (!progress.inputs_known)
    return Inconclusive{Reason::kCrashedOnPlaceholders, progress.op, name};
  return Failed{.op = progress.op,
                .message = fmt::format("{} crashed with {}", operator_of(capture, op).name, name),
                .may_crash = true};
}

void log_result(const Replay& result, Mode mode, Depth depth) {
  constexpr const char* kDepths[] = {"the ops that move elements", "the ops with known inputs",
                                     "every op"};
  debug_log("replayed {} in mode {}: {} ran, {} on placeholder values, {} skipped. {}",
            kDepths[static_cast<size_t>(depth)], name_of(mode), result.ops_replayed,
            result.ops_on_placeholders, result.ops_skipped,
            result.failure() != nullptr ? "Failed: " + result.failure()->message
            : result.passed()           ? "Passed"
                                        : "Inconclusive");
}

}  // namespace

Replay replay(const Capture& capture, const ReplayOptions& options, Depth depth) {
  // The parent loads the kernels, so that the minimizer's many children do not each load them.
  if (options.mode != Mode::kCpu) device::cuda::load_torch_kernels();
  const sandbox::Shared<Progress> progress;
  const auto ended = sandbox::run_in_child(
      [&](int result_file) {
        sandbox::send_result(result_file, replay_here(capture, options, depth, *progress));
      },
      options.timeout, options.quiet);
  Replay result;
  if (const auto* result_file = std::get_if<Descriptor>(&ended)) {
    result = sandbox::receive_result(*result_file).get<Replay>();
  } else if (const auto* crash = std::get_if<sandbox::Crashed>(&ended)) {
    result.outcome = outcome_of_crash(capture, *progress, crash->signal, options.mode);
  } else {
    result.outcome = Inconclusive{Reason::kTimedOut,
                                  progress->in_kernel ? std::optional(progress->op) : std::nullopt,
                                  fmt::format("{:g}", options.timeout)};
  }
  require_ops_of(capture, result);
  result.ops_replayed = progress->replayed;
  result.ops_on_placeholders = progress->on_placeholders;
  result.ops_skipped = progress->skipped;
  log_result(result, options.mode, depth);
  return result;
}

Replay replay(const Capture& capture, const ReplayOptions& options) {
  if (options.mode == Mode::kCpu) {
    auto result = replay(capture, options, Depth::kKnown);
    // A replay may report that it passed only if it skipped no op.
    if (result.ops_skipped == 0 || !result.passed()) return result;
  }
  return replay(capture, options, Depth::kEverything);
}

}  // namespace torchrepro
