#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <array>

#include "formats/trace.h"

// The one model of floating-point rounding. Two analyses estimate how far rounding alone can move
// a result, by perturbing values and running ops again:
//
// - `verify` perturbs the inputs of one op, and runs the op in float64 (verify/reference_runs.h).
// - The search for a divergence perturbs every result of a whole replay, in the job's own dtypes
//   (perturbed_replays.h).
//
// Their differences are the parameters Headroom and Pairing. The functions that take tensors run
// kernels, so call them only in a child process.
namespace torchrepro::analysis {

// The unit roundoff of a format is the largest relative error of one rounding to that format.
constexpr double kFloat32Roundoff = 0x1p-24;

// The formats in which a kernel may multiply float32 tensors, from the finest to the coarsest.
enum class Float32Precision : uint8_t { kFull, kTf32, kBFloat16 };

// Returns the coarsest format that the op's recorded settings allow, on a GPU or on the CPU.
Float32Precision float32_precision_of(const Capture& capture, const Op& op, bool on_gpu);

// Says whether the size of a rounding is enlarged beyond the unit roundoff.
enum class Headroom : uint8_t {
  // Gives the unit roundoff itself. That suits perturbed values that are kept in float64, and keeps
  // the tolerance of `verify` tight.
  kNone,
  // Gives twice the unit roundoff, which is the widest gap between neighbouring values, but at
  // least 2^-40. That suits values that are kept in their own dtype, where a device and the CPU may
  // round one result to different neighbours.
  kForOwnDtype,
};

// Returns the relative size of one rounding in a floating-point dtype, or in the parts of a complex
// dtype.
double rounding_of(DType dtype, Float32Precision precision, Headroom headroom = Headroom::kNone);

// Describes one perturbed run. The seed picks a random sign for each element, and `direction`,
// which is 1 or -1, multiplies all those signs. Two runs that differ only in their direction mirror
// each other, so a value next to a threshold crosses the threshold in one of the two.
struct Perturbation {
  uint64_t seed;
  double direction;
};

enum class Pairing : uint8_t {
  // Gives two mirrored pairs. That suits a bad label or index, which is a crossed threshold.
  kAllMirrored,
  // Gives one mirrored pair and two independent runs. That suits measuring the size of an error,
  // which a mirrored run only repeats.
  kFirstTwoMirrored,
};

// Returns the perturbed runs that an analysis makes.
constexpr std::array<Perturbation, 4> perturbations(Pairing pairing) {
  return {{{1, 1}, {1, -1}, {2, 1}, {pairing == Pairing::kAllMirrored ? 2U : 3U, -1}}};
}

// Returns a float64 tensor in which each element is `amount` or `-amount`, at random.
at::Tensor random_errors(const Shape& sizes, double amount, const at::Generator& generator);

// Returns the values with a relative error of `amount` or `-amount` in each element, at random.
at::Tensor perturb(const at::Tensor& values, double amount, const at::Generator& generator);

// Returns the absolute difference of two float64 tensors. Two NaNs or two equal infs differ by 0,
// and a NaN differs from any other value by inf.
at::Tensor distance_between(const at::Tensor& left, const at::Tensor& right);

}  // namespace torchrepro::analysis
