#pragma once

#include <list>

#include "replayer/engine/interpreter.h"

// Measures how far rounding alone can move a value, for divergence.cpp in a child process.
namespace torchrepro::analysis {

// CPU replays in which each floating-point result of a device's op is moved by one rounding, up or
// down at random. They come in pairs that move in opposite directions, so that a value next to a
// threshold crosses it in one of them. They prefer what they compute to what was saved.
class PerturbedReplays {
 public:
  explicit PerturbedReplays(const Capture& capture);
  PerturbedReplays(const PerturbedReplays&) = delete;
  PerturbedReplays& operator=(const PerturbedReplays&) = delete;
  ~PerturbedReplays();

  // For the caller to take through the trace, in step with its unperturbed replay.
  std::vector<replayer::Interpreter*> interpreters();

  // For each element of the view, the largest difference from `unperturbed` that rounding explains.
  // Both are float64.
  at::Tensor tolerance(const View& view, const at::Tensor& unperturbed);

 private:
  class Replay;
  std::list<Replay> replays_;
};

}  // namespace torchrepro::analysis
