#pragma once

#include "replayer/analysis/verify/reference_runs.h"

namespace torchrepro::analysis {

// Returns false for an output that has several right values. `outputs` are all the case's outputs.
bool is_comparable(const Capture& ops, const std::vector<Output>& outputs, const Output& output);

// Decides whether rounding explains how a case's outputs differ from a float64 run of the case on
// the CPU. `verify` and the minimizer use it in a child process, after replayer::enter_mode.
//
// An output may be off by (k + sqrt(n)) (s + u m), where
//   u is the unit roundoff of the case's coarsest dtype,
//   m is the output's largest magnitude,
//   s is how far the output moves when each input is perturbed by one rounding,
//   k is a fixed margin, and
//   n bounds the number of terms in a sum. Sums are assumed to accumulate in float32, so sqrt(n) is
//     scaled down for coarser dtypes.
//
// An element is also correct if it matches another valid way to compute the case (see
// ReferenceRuns::alternatives).
class Reference {
 public:
  // `on_gpu` says that the outputs will come from a device, which may compute in TF32. The case
  // must outlive the Reference. `longest_sum` is a lower bound on n.
  Reference(const Capture& ops, bool on_gpu, double longest_sum = 1);
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;

  // Widens the tolerance for a case of several ops, in which errors accumulate. `eager` holds the
  // outputs of running the ops one by one in their own dtypes, and their error is added to s.
  void allow_as_much_as(std::vector<Output> eager) { eager_ = std::move(eager); }

  // Returns the difference of the first wrong output, or else of the output that comes closest to
  // its tolerance.
  Comparison compare(const std::vector<Output>& outputs);

 private:
  double error_of_variance();
  Comparison compare_discrete(const Output& found, const Output& expected);
  Comparison compare_floats(const Output& found, const Output& expected);

  const Capture& capture_;
  CaseProperties properties_;
  ReferenceRuns runs_;
  std::vector<Output> eager_;
};

}  // namespace torchrepro::analysis
