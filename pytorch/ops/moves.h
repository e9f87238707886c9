#pragma once

#include <array>
#include <string_view>

#include "formats/trace.h"

// The table of ops that copy elements without computing. The recorder uses it to follow a batch
// through copies. The replayer and the analyses use it to trace an element to its source. The table
// is constant, so any thread may read it.
namespace torchrepro::ops {

// An op that only moves elements. It gives the same values on every device, and is cheap to replay.
struct Move {
  std::string_view op;
  // The arguments that the elements come from. Any other tensor argument only selects positions.
  std::array<std::string_view, 2> sources;
  bool whole_copy = false;       // The result equals the single source, element for element.
  std::string_view unless = {};  // A boolean argument that, if true, makes the op compute.
};

// Returns the operator's row, or null if the operator computes.
const Move* move_of(const Operator& op);

// Returns the row for one call. Returns null also if the call sets the row's `unless` flag.
const Move* move_of(const Capture& capture, const Op& op);

}  // namespace torchrepro::ops
