#pragma once

#include <list>

#include "replayer/engine/interpreter.h"

// Measures how far rounding on a device can move a value. divergence.cpp uses it in a child
// process.
namespace torchrepro::analysis {

// Holds several CPU replays in which each floating-point result of a device's op is moved by one
// rounding, up or down at random. The replays use the values that they compute, even where the job
// saved those values.
class PerturbedReplays {
 public:
  explicit PerturbedReplays(const Capture& capture);
  PerturbedReplays(const PerturbedReplays&) = delete;
  PerturbedReplays& operator=(const PerturbedReplays&) = delete;
  ~PerturbedReplays();

  // The caller drives these interpreters through the trace, in lockstep with its unperturbed
  // replay.
  std::vector<replayer::Interpreter*> interpreters();

  // Returns, for each element of the view, the largest difference from `unperturbed` that rounding
  // explains. `unperturbed` and the result are float64.
  at::Tensor tolerance(const View& view, const at::Tensor& unperturbed);

 private:
  class Replay;
  std::list<Replay> replays_;
};

}  // namespace torchrepro::analysis
