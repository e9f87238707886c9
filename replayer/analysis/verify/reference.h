#pragma once

#include "replayer/analysis/verify/cases.h"

namespace torchrepro::analysis {

// Runs a case in float64 on the CPU, and says whether rounding explains how other outputs of it
// differ from those. Use it in a child process, after replayer::enter_mode.
//
// An output may be off by a margin times (s + u m). Here u is the unit roundoff of the case's
// coarsest dtype, m the output's largest element, and s how far the output moves when each input is
// moved by one rounding. A further term grows with the length that a sum may have.
//
// An element is right too if it agrees with another way that kernels have of reading the same call:
// with its operands promoted (promotions.h), or with its positions computed in float32.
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
  using Outputs = std::optional<std::vector<Output>>;

  // How a run moves the inputs: by one rounding, up or down at random. The other direction gives
  // the opposite, and 0 leaves them as they are.
  struct Perturbation {
    uint64_t seed;
    double direction;
  };

  void measure_inputs();
  [[nodiscard]] Outputs run(const Capture& ops, DType real, Perturbation perturbation = {}) const;
  std::vector<at::Tensor> moved(const Output& expected);
  std::vector<at::Tensor> also_right(const Output& expected);
  const Output* in_own_dtypes(const Output& expected);
  double error_of_variance();
  [[nodiscard]] bool may_lose_squares() const;
  Comparison compare_discrete(const Output& found, const Output& expected);
  Comparison compare_floats(const Output& found, const Output& expected);
  [[nodiscard]] double rounding_of(DType dtype) const;

  const Capture& capture_;
  bool uses_tf32_ = false;
  bool uses_bfloat16_ = false;  // For products of float32.
  bool sums_in_own_dtype_ = false;
  bool computes_positions_ = false;
  double rounding_ = 0;     // Of the inputs and the results in between.
  double longest_sum_ = 1;  // At most.
  double longest_side_ = 1;
  double largest_input_ = 0;
  double largest_squared_row_ = 0;  // The squared norm along an input's last dimension.
  bool has_nan_input_ = false;
  Outputs expected_;
  // These three are run only when a difference needs them.
  std::vector<Outputs> moved_;
  std::optional<std::vector<Outputs>> also_right_;
  Outputs in_own_dtypes_;
  std::vector<Output> eager_;
};

}  // namespace torchrepro::analysis
