#include "pytorch/ops/moves.h"

#include <algorithm>

#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

// Each row names an op that only moves elements, and the arguments that they come from: see Move.
constexpr Move kMoves[] = {
    {"_to_copy", {"self"}, true},
    {"clone", {"self"}, true},
    {"copy", {"src"}, true},
    {"_pin_memory", {"self"}, true},
    {"cat", {"tensors"}},
    {"stack", {"tensors"}},
    {"constant_pad_nd", {"self"}},
    {"flip", {"self"}},
    {"roll", {"self"}},
    {"repeat", {"self"}},
    {"index", {"self"}},
    {"index_put", {"self", "values"}, false, "accumulate"},
    {"_index_put_impl", {"self", "values"}, false, "accumulate"},
    {"index_select", {"self"}},
    {"gather", {"self"}},
    {"take", {"self"}},
    {"masked_select", {"self"}},
    {"masked_fill", {"self", "value"}},
    {"where", {"self", "other"}},
    {"_pack_padded_sequence", {"input"}},
};

}  // namespace

const Move* move_of(const Operator& op) {
  const auto* row = std::ranges::find(kMoves, table_name(op.name), &Move::op);
  return row == std::end(kMoves) ? nullptr : row;
}

const Move* move_of(const Capture& capture, const Op& op) {
  const Move* move = move_of(operator_of(capture, op));
  const Value* flag = move != nullptr ? find_argument(capture, op, move->unless) : nullptr;
  return flag != nullptr && *flag == Value{true} ? nullptr : move;
}

}  // namespace torchrepro::ops
