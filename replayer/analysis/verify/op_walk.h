#pragma once

#include "replayer/analysis/verify/cases.h"
#include "replayer/engine/interpreter.h"

namespace torchrepro::analysis {

// Replays a capture, and hands over each op that computes something as a case of its own, with the
// outputs that it gave. It holds one such case at a time. Use it in a child process.
class OpWalk : private replayer::Observer {
 public:
  OpWalk(const Capture& capture, const ReplayOptions& options, c10::Device target,
         replayer::Progress* progress = nullptr)
      : capture_(capture), interpreter_(capture, options, Depth::kKnown, target, *this, progress) {}

  void run() { interpreter_.run(); }

 protected:
  // The outputs name the case's op, which is 0. Returns whether the walk goes on.
  virtual bool on_case(size_t op, const Capture& single, const std::vector<Output>& outputs,
                       bool on_gpu) = 0;
  virtual void on_skipped(size_t op, SkipReason why) = 0;
  // The op raised an error, although it had returned on the same kind of device in the job.
  virtual void on_new_error(size_t /*op*/, const std::string& /*message*/) {}

 private:
  void starting(size_t op) override;
  void ran(const replayer::Call& call, const torch::jit::Stack& results) override;
  void raised(const replayer::Call& call, const std::string& message) override;
  void skipped(const replayer::Call& call, replayer::Skip why, const std::string& detail) override;
  [[nodiscard]] bool is_done() const override { return is_done_; }

  const Capture& capture_;
  replayer::Interpreter interpreter_;
  std::optional<Capture> single_;
  bool is_done_ = false;
};

// Views, allocations and calls that write to no tensor do not.
bool computes_values(const Capture& capture, const Op& op);

// It draws random numbers, or is the backward op of one whose dropout mask is its own.
bool depends_on_chance(const Capture& capture, const Op& op);

}  // namespace torchrepro::analysis
