#pragma once

#include "replayer/analysis/verify/parts.h"
#include "replayer/engine/interpreter.h"

namespace torchrepro::analysis {

// Replays a capture, and passes each op that computes values to a subclass, as the op's parts
// and the outputs that the op produced. Only one op's parts are in memory at a time. `verify` and
// the conformance tests use it, in a child process.
class OpWalk : private replayer::Observer {
 public:
  OpWalk(const Capture& capture, const ReplayOptions& options, c10::Device target,
         replayer::Progress* progress = nullptr)
      : capture_(capture), interpreter_(capture, options, Depth::kKnown, target, *this, progress) {}

  void run() { interpreter_.run(); }

 protected:
  // The `op` of each OutputId is 0, the op's index in the case. Returns false to stop the walk.
  virtual bool on_op(const OpParts& op, const std::vector<Output>& outputs, bool on_gpu) = 0;
  virtual void on_skipped(size_t op, SkipReason why) = 0;
  // Reports an op that raised an error, although it returned on the same type of device in the job.
  virtual void on_new_error(size_t /*op*/, const std::string& /*message*/) {}

 private:
  void starting(size_t op) override;
  void ran(const replayer::Call& call, const torch::jit::Stack& results) override;
  void raised(const replayer::Call& call, const std::string& message) override;
  void skipped(const replayer::Call& call, replayer::Skip why, const std::string& detail) override;
  [[nodiscard]] bool is_done() const override { return is_done_; }

  const Capture& capture_;
  replayer::Interpreter interpreter_;
  std::optional<OpParts> parts_;
  bool is_done_ = false;
};

// Returns false for views, allocations and ops that write to no tensor.
bool computes_values(const Capture& capture, const Op& op);

// Returns true if the op draws random numbers, or has a dropout rate above 0. The second test
// covers backward ops whose kernels regenerate the forward op's dropout mask.
bool depends_on_randomness(const Capture& capture, const Op& op);

}  // namespace torchrepro::analysis
