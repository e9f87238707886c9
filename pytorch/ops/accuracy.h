#pragma once

#include "formats/trace.h"

// What `verify` must know of an op to compare it with the same op in float64.
namespace torchrepro::ops {

struct Accuracy {
  bool is_comparable = true;  // Otherwise several results are right, or they depend on the dtype.
  bool first_result_only =
      false;  // The others are a kernel's scratch, or are laid out its own way.
  bool sums_in_own_dtype = false;    // It adds in half precision, where most kernels use float32.
  bool error_follows_input = false;  // A small result may be the difference of terms of that size.
  // It computes positions or bins from sizes, in its own dtype. One rounding there moves a result
  // by a share of the input's size, or to a neighbouring element.
  bool computes_positions = false;
  bool squares_inputs = false;  // The squares may overflow or vanish where the result would not.
  bool is_root_of_difference = false;  // A distance, as the root of |x|^2 + |y|^2 - 2 x.y.
  Settings tf32 = 0;                   // The setting with which a GPU computes it in TF32.
};

Accuracy accuracy_of(const Operator& op);

// The value of a parameter, other than a dtype, in a call whose tensors are all float64.
std::optional<Value> value_in_float64(std::string_view parameter);

}  // namespace torchrepro::ops
