#include "cli/capture_flags.h"
#include "cli/commands.h"
#include "cli/replay_progress.h"
#include "cli/usage.h"
#include "replayer/analysis/nan/first_nan.h"
#include "replayer/report/replay_output.h"

namespace torchrepro::cli {
namespace {

constexpr const char* kReplayNotes = R"(Exit codes, which suit `git bisect run`:
  0    every op ran and nothing failed
  1    the failure happened
  2    bad usage, or a file that cannot be read
  125  cannot tell: the mode is unavailable, or unsaved values decide it

A fault in a kernel that no replay can run is reported as it was found while recording.
The exit code is then 1, or 125 if --mode is given.)";

struct ReplayFlags : CaptureFlags {
  int repeats = 1;
};

int run_replay(const ReplayFlags& flags) {
  const Capture capture = open_capture(flags);
  ReplayProgress progress("replaying");
  const ReplayOptions options = progress.attached_to(flags.replay);
  // The first run that fails is diagnosed, or else the last run. Later runs are only counted.
  Diagnosis diagnosis;
  ReplayCounts counts{.runs = flags.repeats};
  for (int run = 0; run < counts.runs; ++run) {
    if (diagnosis.replay.is_from_recording) {
      counts = {.runs = 1, .failures = 1};  // Further runs would only read the same finding again.
    } else if (counts.failures == 0) {
      diagnosis = diagnose(
          capture, options,
          flags.has_explicit_mode ? RecordedFault::kUnlessOpPasses : RecordedFault::kAlways);
      if (diagnosis.replay.failure() != nullptr) ++counts.failures;
    } else if (replay_to_cause(capture, options).failure() != nullptr) {
      ++counts.failures;
    }
  }
  progress.clear();
  const Report report = make_report(capture, diagnosis);
  if (flags.json) {
    print_json(replays_json(report, counts));
  } else {
    std::fputs(describe_replays(report, counts, flags.capture).c_str(), stdout);
  }
  if (diagnosis.replay.is_from_recording && flags.has_explicit_mode) return kCannotTell;
  if (diagnosis.replay.failure() != nullptr) return kFailure;
  return diagnosis.replay.passed() ? kDone : kCannotTell;
}

}  // namespace

Command define_replay(CLI::App& parser) {
  const auto flags = std::make_shared<ReplayFlags>();
  parser.description("Run a capture again, and explain its failure")->footer(kReplayNotes);
  add_capture_flags(parser, *flags);
  add_mode_flag(parser, *flags);
  add_load_flag(parser, *flags);
  add_trust_flag(parser, *flags);
  parser.add_flag("--recompute", flags->replay.recompute,
                  "Ignore saved values that can be computed; this tests the recording");
  parser.add_flag("--no-cudnn", flags->replay.no_cudnn,
                  "On a GPU, avoid cuDNN, also for recorded cuDNN ops");
  parser.add_option("--repeat", flags->repeats, "Run N times, and count the failures")
      ->type_name("N")
      ->transform(decimal_integer(1, 1'000'000));
  add_timeout_flag(parser, flags->replay.timeout, "Give up on a replay that hangs (default: 3600)");
  return {[flags] { return run_replay(*flags); }};
}

}  // namespace torchrepro::cli
