#pragma once

#include "replayer/analysis/rounding.h"

// Measures the properties of a case (see cases.h) that decide how much error its outputs may have.
// Reference uses these functions. Those that read tensors run kernels, and so belong in a child
// process.
namespace torchrepro::analysis {

struct CaseProperties {
  Float32Precision float32_precision = Float32Precision::kFull;  // The coarsest of any op.
  // The unit roundoff of the coarsest dtype among the inputs and the intermediate results.
  double roundoff = 0;
  bool sums_in_own_dtype = false;   // Some op may accumulate in its tensors' dtype.
  bool computes_positions = false;  // See ops::Accuracy.
  double longest_sum = 1;           // An upper bound on the number of terms in any sum.
  double longest_side = 1;          // The largest size of any floating-point tensor.
  double largest_input = 0;         // The largest finite magnitude among the inputs.
  // The largest squared norm along an input's last dimension. It is measured only for distances.
  double largest_squared_row = 0;
  bool has_nan_input = false;
  bool may_lose_squares = false;  // Some op squares inputs whose squares may overflow or vanish.

  // Returns the relative size of one rounding in a tensor of this case.
  [[nodiscard]] double roundoff_of(DType dtype) const {
    return rounding_of(dtype, float32_precision);
  }

  // Returns u for an output of this dtype. reference.h defines the symbols.
  [[nodiscard]] double roundoff_for(DType output) const {
    return std::max(roundoff, roundoff_of(output));
  }

  // Returns k for an output of this dtype.
  [[nodiscard]] double margin_for(DType output) const;

  // Returns the error that an output may have, where `scale` is m and `movement` is s.
  // `sum_rounding` is the unit roundoff in which sums accumulate.
  [[nodiscard]] double allowed_error(DType output, double scale, double movement = 0,
                                     double sum_rounding = kFloat32Roundoff) const;

  // Returns true if a sum of products of the inputs may come near `largest`.
  [[nodiscard]] bool may_overflow(double largest) const;
};

// `on_gpu` says that the case's outputs will come from a device. `longest_sum` is the least value
// of that property, for a case that is a part of a larger op.
CaseProperties measure_case(const Capture& ops, bool on_gpu, double longest_sum = 1);

struct FloatRange {
  double largest;
  double smallest;  // A kernel may flush a smaller magnitude to 0.
};

// Returns the range of a floating-point dtype, or of the parts of a complex dtype.
FloatRange range_of(DType dtype);

// Converts a tensor to float64. The parts of a complex tensor become a last dimension of size 2.
at::Tensor as_reals(const at::Tensor& tensor);

// Returns the largest magnitude that is below the limit, or 0 if there is none.
double largest_below(const at::Tensor& reals, double limit);

// Returns a snapshot's elements as a host tensor with the sizes of the snapshot's view.
at::Tensor values_of(const Snapshot& snapshot);

}  // namespace torchrepro::analysis
