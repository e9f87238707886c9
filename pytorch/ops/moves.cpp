#include "pytorch/ops/moves.h"

#include <algorithm>

#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

constexpr Move kDataMovementOnly[] = {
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
  const auto* row = std::ranges::find(kDataMovementOnly, table_name(op.name), &Move::op);
  return row == std::end(kDataMovementOnly) ? nullptr : row;
}

const Move* move_of(const Capture& capture, const Op& op) {
  const Move* move = move_of(operator_of(capture, op));
  const Value* flag = move != nullptr ? find_argument(capture, op, move->unless) : nullptr;
  return flag != nullptr && *flag == Value{true} ? nullptr : move;
}

}  // namespace torchrepro::ops
