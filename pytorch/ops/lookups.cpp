#include "pytorch/ops/lookups.h"

#include <algorithm>
#include <cstring>

#include "pytorch/ops/checks.h"
#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

// The op's row in the table of checks says which arguments are the indices and the table.
struct LookupRow {
  std::string_view op;
  Lookup::Kind kind;
};

constexpr LookupRow kLookups[] = {
    {"embedding", Lookup::Kind::kSlices},
    {"_embedding_bag", Lookup::Kind::kSlices},
    {"_embedding_bag_forward_only", Lookup::Kind::kSlices},
    {"index_select", Lookup::Kind::kSlices},
    {"index", Lookup::Kind::kSlices},
    {"gather", Lookup::Kind::kElements},
    {"nll_loss_forward", Lookup::Kind::kElements},
    {"nll_loss2d_forward", Lookup::Kind::kElements},
};

// Returns the dimension of the table that the operand indexes.
std::optional<int64_t> indexed_dim(const Capture& capture, const Op& op,
                                   const CheckedOperand& operand, const View& table) {
  const Check& check = *operand.check;
  const int64_t dims = std::ssize(table.sizes);
  if (check.bound.kind == Bound::Kind::kFirstDim) return 0;
  if (check.bound.kind == Bound::Kind::kClassDim) return dims > 1 ? 1 : 0;
  if (check.bound.kind == Bound::Kind::kNamedDim) {
    const int64_t dim = std::get<int64_t>(find_argument(capture, op, check.bound.dim)->data);
    return dim < 0 ? dim + dims : dim;
  }
  // A list of indices counts only if its first entry is the operand.
  const auto* list = find_argument(capture, op, check.operand)->as<Value::List>();
  return list != nullptr && list->at(0) == Value{operand.view} ? std::optional(0) : std::nullopt;
}

// Returns the part of the table that one index selects.
View selected_by(const Lookup& lookup, Shape position, int64_t index) {
  View part = lookup.table;
  if (lookup.kind == Lookup::Kind::kSlices) {
    position.assign(part.sizes.size(), 0);
    part.sizes[lookup.dim] = 1;
  } else {
    if (position.size() < part.sizes.size()) position.insert(position.begin() + lookup.dim, 0);
    part.sizes.assign(part.sizes.size(), 1);
  }
  position[lookup.dim] = index;
  part.offset = address_of(lookup.table, position) / info(part.dtype).size;
  return part;
}

}  // namespace

std::optional<Lookup> lookup_in(const Capture& capture, const Op& op, const View& input) {
  const auto* row =
      std::ranges::find(kLookups, table_name(operator_of(capture, op).name), &LookupRow::op);
  const auto operands = checked_operands(capture, op);
  if (row == std::end(kLookups) || operands.empty() || input.sizes.empty()) return std::nullopt;
  const CheckedOperand& operand = operands.front();
  const Value* table = find_argument(capture, op, operand.check->bound.argument);
  if (table == nullptr || *table != Value{input}) return std::nullopt;
  const auto dim = indexed_dim(capture, op, operand, input);
  const auto index_size = info(operand.view.dtype).size;
  const auto missing_dims = std::ssize(input.sizes) - std::ssize(operand.view.sizes);
  if (!dim || (index_size != sizeof(int64_t) && index_size != sizeof(int32_t)) ||
      (row->kind == Lookup::Kind::kElements && missing_dims != 0 && missing_dims != 1)) {
    return std::nullopt;
  }
  return Lookup{row->kind, input, operand.view, *dim};
}

std::vector<Range> touched_bytes(const Lookup& lookup, std::span<const std::byte> index_bytes) {
  const View& indices = lookup.indices;
  const int64_t limit = lookup.table.sizes[lookup.dim];
  std::vector<Range> ranges;
  for (int64_t element = 0; element < element_count(indices.sizes); ++element) {
    Shape position = unravel(element, indices.sizes);
    const std::byte* at = &index_bytes[address_of(indices, position) - extent(indices).begin];
    int64_t index = 0;
    if (int32_t narrow = 0; info(indices.dtype).size == sizeof narrow) {
      std::memcpy(&narrow, at, sizeof narrow);
      index = narrow;
    } else {
      std::memcpy(&index, at, sizeof index);
    }
    if (index >= -limit && index < limit)
      ranges.push_back(extent(selected_by(lookup, position, index < 0 ? index + limit : index)));
  }
  std::ranges::sort(ranges, {}, &Range::begin);
  std::vector<Range> merged;
  for (const Range range : ranges) {
    if (merged.empty() || merged.back().end < range.begin) merged.push_back(range);
    merged.back().end = std::max(merged.back().end, range.end);
  }
  return merged;
}

}  // namespace torchrepro::ops
