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
  Settings tf32 = 0;                 // The setting with which a GPU computes it in TF32.
};

Accuracy accuracy_of(const Operator& op);

// The value of a parameter, other than a dtype, in a call whose tensors are all float64.
std::optional<Value> value_in_float64(std::string_view parameter);

}  // namespace torchrepro::ops
