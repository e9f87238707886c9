#pragma once

#include "analysis/verify/cases.h"

namespace torchrepro::analysis {

// Runs a case in float64 on the CPU, and says whether rounding explains how other outputs of it
// differ from those. Use it in a child process, after replayer::enter_mode.
//
// An output may be off by a margin times (s + u m). Here u is the unit roundoff of the case's
// coarsest dtype, m the output's largest element, and s how far the output moves when each input is
// moved by one rounding. A further term grows with the length that a sum may have.
class Reference {
 public:
  // `on_gpu` says that the outputs will come from a device, which may compute in TF32.
  Reference(const Capture& ops, bool on_gpu);

  // In a case of several ops, errors add up. These outputs, of the ops run one by one in their own
  // dtypes, show by how much.
  void allow_as_much_as(std::vector<Output> eager) { eager_ = std::move(eager); }

  // The first output that is wrong, or else the one that comes closest.
  Comparison compare(const std::vector<Output>& outputs);

 private:
  std::optional<std::vector<Output>> run(uint64_t seed, double direction);
  std::vector<at::Tensor> moved(const Output& expected);
  Comparison compare_discrete(const Output& found, const Output& expected);
  Comparison compare_floats(const Output& found, const Output& expected);
  [[nodiscard]] double rounding_of(DType dtype) const;

  const Capture& capture_;
  bool uses_tf32_ = false;
  bool sums_in_own_dtype_ = false;
  double rounding_ = 0;     // Of the inputs and the results in between.
  double longest_sum_ = 1;  // At most.
  double largest_input_ = 0;
  bool has_nan_input_ = false;
  std::optional<std::vector<Output>> expected_;
  std::vector<std::optional<std::vector<Output>>> moved_;  // Run only when a difference needs them.
  std::vector<Output> eager_;
};

}  // namespace torchrepro::analysis
