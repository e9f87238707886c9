#pragma once

#include "replayer/analysis/nan/non_finite.h"
#include "replayer/analysis/outcome.h"
#include "replayer/engine/interpreter.h"

namespace torchrepro::analysis {

// Observes a replay, and decides whether an error is the job's failure or only an artifact of the
// replay. An error is the job's failure if a bad element explains it, if the job raised in the same
// op, or if it repeats the job's device error. replay.cpp runs the finder in a child process.
class FailureFinder final : private replayer::Observer {
 public:
  FailureFinder(const Capture& capture, const ReplayOptions& options, Depth depth,
                c10::Device target, replayer::Progress& progress);

  // Replays the trace up to the failure. Call it only once.
  Outcome run();

 private:
  using Call = replayer::Call;

  void diverged(size_t op, const View& view) override;
  void starting(size_t op) override;
  void unchecked(size_t op, const ops::CheckedOperand& operand) override;
  void ran(const Call& call, const torch::jit::Stack& results) override;
  void raised(const Call& call, const std::string& message) override;
  void skipped(const Call& call, replayer::Skip why, const std::string& detail) override;
  [[nodiscard]] bool is_done() const override { return failure_ || device_dead_; }

  void evaluate_nan_check(size_t op);
  void blame_bad_element(const Call& call, const std::string& message, bool may_crash);
  void judge_dead_device(const std::string& message, const Call& call, bool inputs_known);
  void note_inconclusive(Inconclusive::Reason reason, std::optional<size_t> op = {},
                         const std::string& detail = "");
  [[nodiscard]] std::string message_for_bad_element(const Call& call) const;
  [[nodiscard]] bool used_no_placeholders() const {
    return interpreter_.progress().on_placeholders == 0;
  }

  const Capture& capture_;
  Mode mode_;
  c10::Device target_;
  replayer::Interpreter interpreter_;
  Inputs watched_inputs_;
  bool device_dead_ = false;
  std::optional<Failed> failure_;
  // Holds a bad element that the job's kernel accepted. It is the outcome only if no op fails
  // outright.
  std::optional<Failed> unnoticed_;
  // Holds the first reason why a replay without a failure does not count as passed.
  std::optional<Inconclusive> inconclusive_;
};

}  // namespace torchrepro::analysis
