#pragma once

#include <array>
#include <string_view>

#include "formats/trace.h"

// The constant table of ops that copy elements without computing. The recorder uses it to follow a
// batch through copies, and the replayer and the analyses to trace an element to its source.
namespace torchrepro::ops {

// Such an op gives the same values on every device, and costs little to replay.
struct Move {
  std::string_view op;
  // The arguments that the elements come from. Any other tensor only says where they go.
  std::array<std::string_view, 2> sources;
  bool whole_copy = false;       // The result is its one source, element for element.
  std::string_view unless = {};  // A flag that makes it compute instead.
};

const Move* move_of(const Operator& op);

// The same, but null if this call sets the row's `unless` flag.
const Move* move_of(const Capture& capture, const Op& op);

}  // namespace torchrepro::ops
