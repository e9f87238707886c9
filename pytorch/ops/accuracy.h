#pragma once

#include "formats/trace.h"

// Says how accurate each op can be, for `verify`, which compares an op with the same op in float64.
// The tables are constant, so any thread may read them.
namespace torchrepro::ops {

struct Accuracy {
  // False if several results are correct, or if the correct result depends on the dtype.
  bool is_comparable = true;
  // The other results are a kernel's scratch space, or have a layout that depends on the kernel.
  bool first_result_only = false;
  // The op sums in the tensor's dtype, even in half precision, where most kernels use float32.
  bool sums_in_own_dtype = false;
  // The error scales with the input, because a small result may be the difference of large terms.
  bool error_follows_input = false;
  // The op computes positions or bins from sizes, in the tensor's dtype. One rounding there moves a
  // result by a fraction of the input's size, or to a neighbouring element.
  bool computes_positions = false;
  // The op squares its inputs, and a square may overflow or underflow where the result would not.
  bool squares_inputs = false;
  // The op computes a distance as the root of |x|^2 + |y|^2 - 2 x.y.
  bool is_root_of_difference = false;
  // The op takes lists, and computes each item's results from that item alone.
  bool works_by_item = false;
  Settings tf32 = 0;  // The setting that lets a GPU compute the op in TF32, or 0.
};

Accuracy accuracy_of(const Operator& op);

// Returns the value that a parameter must have once the call's tensors are float64, or nullopt to
// keep its value. Dtype parameters are not covered.
std::optional<Value> value_in_float64(std::string_view parameter);

}  // namespace torchrepro::ops
