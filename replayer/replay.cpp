#include "replayer/replay.h"

#include <fmt/format.h>

#include <csignal>

#include "base/signals.h"
#include "device/cuda.h"
#include "replayer/machine.h"
#include "replayer/replay_wire.h"

namespace torchrepro {

namespace {

using replayer::Progress;

Replay replay_here(const Capture& capture, const ReplayOptions& options, Depth depth,
                   Progress& progress) {
  const auto target = replayer::enter_mode(capture, options);
  if (!target) {
    return {
        Inconclusive{fmt::format("--mode {} needs a GPU, and this torch finds none on this machine",
                                 name_of(options.mode)),
                     /*mode_unavailable=*/true}};
  }
  // Never destroyed: freeing the tensors of a dead device may abort the process.
  static auto* const machine = new replayer::Machine(capture, options, depth, *target, progress);
  return {machine->run(), c10::DeviceTypeName(target->type(), /*lower_case=*/true)};
}

Outcome judge_crash(const Capture& capture, const Progress& progress, int signal, Mode mode) {
  const auto name = signal_name(signal);
  if (signal == SIGKILL || signal == SIGINT || signal == SIGTERM || !progress.in_kernel) {
    return Inconclusive{fmt::format("the replay was ended by {}{}", name,
                                    signal == SIGKILL ? ", perhaps for lack of memory" : "")};
  }
  const Op& op = capture.ops.at(progress.op);
  const auto message = fmt::format("{} crashed with {}", operator_of(capture, op).name, name);
  if (mode == Mode::kGpu && !device_of(capture, op).is_cpu()) {
    return Inconclusive{"the replay crashed with " + name + "; --mode blocking can name the op"};
  }
  if (!progress.inputs_known) return Inconclusive{message + " on stand-ins"};
  return Failed{progress.op, message, std::nullopt, Certainty::kExact, /*may_crash=*/true};
}

}  // namespace

std::string_view name_of(Mode mode) {
  return mode == Mode::kCpu ? "cpu" : mode == Mode::kGpu ? "gpu" : "blocking";
}

std::string_view name_of(Certainty certainty) {
  return certainty == Certainty::kExact ? "exact" : is_known(certainty) ? "approximate" : "unknown";
}

Replay replay(const Capture& capture, const ReplayOptions& options, Depth depth) {
  // Here, so that the minimizer's many children do not each pay for it.
  if (options.mode != Mode::kCpu) device::cuda::load_torch_kernels();
  const sandbox::Shared<Progress> progress;
  const auto ended = sandbox::run_in_child(
      [&](int answer) {
        sandbox::send_answer(answer, replay_here(capture, options, depth, *progress));
      },
      options.timeout, options.quiet);
  Replay result;
  if (const auto* answer = std::get_if<Descriptor>(&ended)) {
    result = sandbox::receive_answer(*answer).get<Replay>();
    require_ops_of(capture, result);
  } else if (const auto* crash = std::get_if<sandbox::Crashed>(&ended)) {
    result.outcome = judge_crash(capture, *progress, crash->signal, options.mode);
  } else {
    const auto where =
        progress->in_kernel ? " in " + operator_of(capture, capture.ops.at(progress->op)).name : "";
    result.outcome =
        Inconclusive{fmt::format("the replay was stopped after {:g} s{}", options.timeout, where)};
  }
  result.ops_replayed = progress->replayed;
  result.ops_on_stand_ins = progress->on_stand_ins;
  result.ops_skipped = progress->skipped;
  return result;
}

Replay replay(const Capture& capture, const ReplayOptions& options) {
  if (options.mode == Mode::kCpu) {
    auto result = replay(capture, options, Depth::kKnown);
    // "Passed" says that every op ran.
    if (result.ops_skipped == 0 || !std::holds_alternative<Passed>(result.outcome)) return result;
  }
  return replay(capture, options, Depth::kEverything);
}

}  // namespace torchrepro
