#include "pytorch/ops/checks.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "formats/facts.h"
#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

using enum Bound::Kind;

// The functions below build or modify one row of kChecks.
constexpr Check label(std::string_view op, Bound bound, std::string_view exempt = {}) {
  return {op, "target", Role::kLabel, Rule::kIndex, bound, exempt};
}
constexpr Check token(std::string_view op) {
  return {op, "indices", Role::kToken, Rule::kIndex, {kFirstDim, "weight"}};
}
constexpr Check index(std::string_view op, Rule rule = Rule::kIndex, Bound::Kind in = kNamedDim) {
  return {op, "index", Role::kIndex, rule, {in, "self"}};
}
constexpr Check index_list(std::string_view op) {
  return {op, "indices", Role::kIndex, Rule::kIndexList, {kNone, "self"}};
}
constexpr Check probability(std::string_view op, std::string_view operand) {
  return {op, operand, Role::kProbability, Rule::kProbability};
}

constexpr Check unsafe(Check check) {
  check.unsafe_with = check.operand;
  return check;
}
constexpr Check ended_by(int64_t terminator, Check check) {
  check.terminator = terminator;
  return check;
}
constexpr Check unchecked_on_cuda(Check check) {
  check.unchecked_on_cuda = true;
  return check;
}
constexpr Check reaching_limit(Check check) {
  check.reaches_limit = true;
  return check;
}
constexpr Check pooled(std::string_view op, Bound::Kind in) {
  return {op,           "indices", Role::kIndex, Rule::kIndex,
          {in, "self"}, {},        "indices",    /*is_saved=*/false};
}
constexpr Check offsets(std::string_view op, std::string_view operand, Bound bound) {
  return unsafe({op, operand, Role::kValue, Rule::kOffsets, bound});
}
// Checks the coordinates of a sparse factor in a matrix product, which cuSPARSE does not check.
// `other` is the other factor, which shares its sizes. An op that is mostly called with dense
// tensors is not `is_saved`, so that recording those calls costs nothing extra.
constexpr Check sparse_factor(std::string_view op, std::string_view operand, std::string_view other,
                              bool is_saved = false) {
  return unchecked_on_cuda(
      {op, operand, Role::kIndex, Rule::kIndex, {kNone, other}, {}, {}, is_saved});
}

// Each row names an op, one of its operands, and the rule that the operand's values must satisfy.
// An op with several checked operands has a row for each, in the order of its kernel's checks.
constexpr Check kChecks[] = {
    label("nll_loss_forward", {kClassDim, "self"}, "ignore_index"),
    label("nll_loss_backward", {kClassDim, "self"}, "ignore_index"),
    label("nll_loss2d_forward", {kClassDim, "self"}, "ignore_index"),
    label("nll_loss2d_backward", {kClassDim, "self"}, "ignore_index"),
    label("multi_margin_loss", {kLastDim, "self"}),
    unchecked_on_cuda(ended_by(-1, label("multilabel_margin_loss_forward", {kLastDim, "self"}))),
    unsafe({"_ctc_loss", "targets", Role::kLabel, Rule::kIndex, {kLastDim, "log_probs"}}),
    unsafe({"_cudnn_ctc_loss", "targets", Role::kLabel, Rule::kIndex, {kLastDim, "log_probs"}}),
    {"one_hot", "self", Role::kLabel, Rule::kIndex, {kNumber, "num_classes"}},

    token("embedding"),
    token("_embedding_bag"),
    token("_embedding_bag_forward_only"),
    offsets("_embedding_bag", "offsets", {kElements, "indices"}),
    offsets("_embedding_bag_forward_only", "offsets", {kElements, "indices"}),
    unsafe({"embedding_dense_backward",
            "indices",
            Role::kToken,
            Rule::kIndex,
            {kNumber, "num_weights"}}),
    {"embedding_renorm", "indices", Role::kToken, Rule::kWrappedIndex, {kFirstDim, "self"}},

    index("index_select"),
    index("gather"),
    index("scatter"),
    index("scatter_add"),
    index("scatter_reduce"),
    index("index_add"),
    index("index_reduce"),
    index("index_copy"),
    index("index_fill", Rule::kWrappedIndex),
    index("take", Rule::kWrappedIndex, kElements),
    index("put", Rule::kWrappedIndex, kElements),
    index_list("index"),
    index_list("index_put"),
    index_list("_index_put_impl"),
    {"max_unpool2d", "indices", Role::kIndex, Rule::kIndex, {kNumber, "output_size"}},
    {"max_unpool3d", "indices", Role::kIndex, Rule::kIndex, {kNumber, "output_size"}},
    {"masked_scatter", "mask", Role::kValue, Rule::kMask, {kElements, "source"}},
    pooled("max_pool2d_with_indices_backward", kPlane),
    pooled("adaptive_max_pool2d_backward", kPlane),
    pooled("fractional_max_pool2d_backward", kPlane),
    pooled("fractional_max_pool3d_backward", kVolume),

    unsafe({"_to_dense", "self", Role::kIndex, Rule::kIndex}),
    unsafe({"_convert_indices_from_coo_to_csr",
            "self",
            Role::kIndex,
            Rule::kIndex,
            {kNumber, "size"}}),
    reaching_limit({"_validate_compressed_sparse_indices",
                    "compressed_idx",
                    Role::kValue,
                    Rule::kOffsets,
                    {kNumber, "nnz"}}),
    {"_validate_compressed_sparse_indices",
     "plain_idx",
     Role::kIndex,
     Rule::kIndex,
     {kNumber, "dim"}},
    sparse_factor("_sparse_addmm", "mat1", "mat2", /*is_saved=*/true),
    sparse_factor("addmm", "mat1", "mat2"),
    sparse_factor("addmm", "mat2", "mat1"),
    sparse_factor("mm", "self", "mat2"),
    sparse_factor("mm", "mat2", "self"),
    sparse_factor("mv", "self", "vec"),
    offsets("_grouped_mm", "offs", {kGroupedDim, "self"}),
    offsets("_scaled_grouped_mm", "offs", {kGroupedDim, "self"}),
    offsets("_scaled_grouped_mm_v2", "offs", {kGroupedDim, "self"}),

    probability("binary_cross_entropy", "self"),
    probability("binary_cross_entropy", "target"),
    probability("bernoulli", "p"),
    {"multinomial", "self", Role::kProbability, Rule::kDistribution},

    {"repeat_interleave", "repeats", Role::kCount, Rule::kNonNegative, {}, {}, "output_size"},
    reaching_limit(
        {"repeat_interleave", "repeats", Role::kValue, Rule::kTotal, {kNumber, "output_size"}}),
    {"segment_reduce", "lengths", Role::kCount, Rule::kNonNegative},
    offsets("segment_reduce", "offsets", {kNamedDim, "data", "axis"}),
    {"bincount", "self", Role::kValue, Rule::kNonNegative},
    {"_pack_padded_sequence", "lengths", Role::kCount, Rule::kNonZero},
    {"poisson", "self", Role::kValue, Rule::kNonNegative},
    {"normal", "std", Role::kValue, Rule::kNonNegative},
    {"_assert_async", "self", Role::kValue, Rule::kNonZero},
    {"_linalg_check_errors", "info", Role::kValue, Rule::kZero},
};

// In the overload bernoulli(self), `self` holds the probabilities. In the overloads that have `p`,
// `self` gives only a shape.
constexpr Check kBernoulliWithoutP = probability("bernoulli", "self");

bool is_mask(DType dtype) { return dtype == DType::kBool || dtype == DType::kUInt8; }

std::optional<int64_t> integer(const Value* value) {
  if (value == nullptr || value->as<int64_t>() == nullptr) return std::nullopt;
  return *value->as<int64_t>();
}

std::optional<int64_t> size_at(const View& view, std::optional<int64_t> dim) {
  const int64_t rank = std::max<int64_t>(std::ssize(view.sizes), 1);
  if (!dim || *dim < -rank || *dim >= rank) return std::nullopt;
  return view.sizes.empty() ? 1 : view.sizes[(*dim + rank) % rank];
}

std::optional<int64_t> product_of(const Value& value) {
  const auto* list = value.as<Value::List>();
  if (list == nullptr) return integer(&value);
  int64_t total = 1;
  for (const auto& item : *list) {
    if (__builtin_mul_overflow(total, integer(&item).value_or(0), &total)) return std::nullopt;
  }
  return total;
}

std::optional<int64_t> limit_of(const Bound& bound, const Capture& capture, const Op& op) {
  const Value* argument = find_argument(capture, op, bound.argument);
  if (argument == nullptr) return std::nullopt;
  if (bound.kind == kNumber) {
    const auto number = product_of(*argument);
    return number >= 0 ? number : std::nullopt;  // one_hot takes -1 for "as many as needed".
  }
  const auto* view = argument->as<View>();
  if (view == nullptr) return std::nullopt;
  switch (bound.kind) {
    case kFirstDim: return size_at(*view, 0);
    case kLastDim: return size_at(*view, -1);
    case kClassDim: return size_at(*view, view->sizes.size() > 1 ? 1 : 0);
    case kNamedDim: return size_at(*view, integer(find_argument(capture, op, bound.dim)));
    case kPlane:
    case kVolume: {
      const size_t dims = std::min<size_t>(bound.kind == kPlane ? 2 : 3, view->sizes.size());
      return element_count(std::span(view->sizes).last(dims));
    }
    case kGroupedDim: {
      const Value* other = find_argument(capture, op, "mat2");
      if (other == nullptr || other->as<View>() == nullptr) return std::nullopt;
      if (view->sizes.size() == 3) return size_at(*other->as<View>(), -1);
      return size_at(*view, other->as<View>()->sizes.size() == 3 ? 0 : 1);
    }
    case kElements: return element_count(view->sizes);
    default: return std::nullopt;
  }
}

// Returns the number that each offset of a grouped matrix product must be a multiple of.
//
// Hopper and Blackwell multiply bfloat16 groups in one kernel, and Hopper float8 groups too. If the
// groups divide a dimension that is contiguous in an operand or in the bfloat16 result, that kernel
// needs each group to start at a multiple of 16 bytes (GroupMMCommon.cuh). Other GPUs and dtypes
// use kernels that are not known to need this.
int64_t group_multiple(const Capture& capture, const Op& op) {
  constexpr int64_t kAlignment = 16;
  constexpr int64_t kResultItemSize = 2;
  const View& left = *find_argument(capture, op, "self")->as<View>();
  const View& right = *find_argument(capture, op, "mat2")->as<View>();
  const int64_t major = parse_integer(fact(capture, facts::kGpuCapability)).value_or(0) / 10;
  const std::string_view dtype = info(left.dtype).name;
  const bool needs_alignment =
      dtype == "bfloat16" ? major == 9 || major == 10 : major == 9 && dtype.starts_with("float8");
  if (!needs_alignment || left.sizes.size() < 2 || right.sizes.size() < 2) return 1;
  const int64_t in_operand = kAlignment / info(left.dtype).size;
  if (left.sizes.size() == 3)
    return right.strides[1] == 1 ? in_operand : kAlignment / kResultItemSize;
  const bool contiguous = right.sizes.size() == 3 ? left.strides[1] != 1
                                                  : left.strides[1] == 1 || right.strides[1] != 1;
  return contiguous ? in_operand : 1;
}

// Returns how often broadcasting against `other` repeats each element of the mask, or nullopt if
// the two do not broadcast.
std::optional<int64_t> repeats_of(const View& mask, const Value* other) {
  if (other == nullptr || other->as<View>() == nullptr) return std::nullopt;
  const Shape& sizes = other->as<View>()->sizes;
  int64_t repeats = 1;
  for (size_t back = 1; back <= sizes.size(); ++back) {
    const int64_t wanted = sizes[sizes.size() - back];
    const int64_t held = back <= mask.sizes.size() ? mask.sizes[mask.sizes.size() - back] : 1;
    if (held == 1) {
      repeats *= wanted;
    } else if (wanted != 1 && wanted != held) {
      return std::nullopt;
    }
  }
  return repeats;
}

void add_index_list(const Check& check, const Value::List& indices, const View& indexed,
                    std::vector<CheckedOperand>& operands) {
  size_t dim = 0;
  for (const auto& item : indices) {
    const auto* view = item.as<View>();
    const bool mask = view != nullptr && is_mask(view->dtype);
    if (view != nullptr && !mask && is_discrete(view->dtype) && dim < indexed.sizes.size()) {
      operands.push_back({&check, *view, indexed.sizes[dim], std::nullopt});
    }
    dim += mask ? view->sizes.size() : 1;
  }
}

View row_of(const View& matrix, int64_t row, int64_t length) {
  return {matrix.storage,
          matrix.dtype,
          matrix.offset + row * matrix.strides[0],
          {std::clamp<int64_t>(length, 0, matrix.sizes[1])},
          {matrix.strides[1]}};
}

void add_coordinates(const Check& check, const Sparse& sparse,
                     std::vector<CheckedOperand>& operands) {
  const View& indices = sparse.parts[0];
  if (sparse.layout != SparseLayout::kCoo || indices.sizes.size() != 2) return;
  const auto sizes =
      std::span(sparse.sizes).first(std::min(indices.sizes[0], std::ssize(sparse.sizes)));
  if (sizes.empty()) return;
  // A square matrix gets one operand for all rows of coordinates, so that a scan of a graph finds a
  // bad node at either end of an edge.
  const bool is_square = std::ranges::count(sizes, sizes[0]) == std::ssize(sizes);
  for (int64_t dim = 0; dim < (is_square ? 1 : std::ssize(sizes)); ++dim) {
    operands.push_back({.check = &check,
                        .view = indices,
                        .limit = sizes[dim],
                        .holds_coordinates = true,
                        .only_row = is_square ? std::nullopt : std::optional(dim)});
  }
}

// Adds each row of padded CTC targets up to its length, because the padding may hold any value.
void add_padded(const CheckedOperand& whole, const Value& lengths,
                std::vector<CheckedOperand>& operands) {
  const auto* list = lengths.as<Value::List>();
  for (int64_t row = 0; list != nullptr && row < std::min(whole.view.sizes[0], std::ssize(*list));
       ++row) {
    operands.push_back(whole);
    operands.back().view = row_of(whole.view, row, integer(&(*list)[row]).value_or(0));
    operands.back().row = row;
  }
}

void add_tensor(const Check& check, const View& view, const Capture& capture, const Op& op,
                std::vector<CheckedOperand>& operands) {
  const auto kind = info(view.dtype).kind;
  const bool bounded = check.bound.kind != kNone;
  const auto wanted = check.rule == Rule::kMask ? NumberKind::kBool : NumberKind::kInteger;
  if (bounded ? kind != wanted : kind == NumberKind::kComplex || check.rule == Rule::kIndex) return;
  CheckedOperand operand{&check, view, limit_of(check.bound, capture, op),
                         integer(find_argument(capture, op, check.exempt))};
  // An index is checked even if its numeric bound is unknown, because it can still be negative.
  if (bounded && !operand.limit && (check.bound.kind != kNumber || check.rule != Rule::kIndex))
    return;
  if (check.terminator) operand.exempt = check.terminator;
  if (check.bound.kind == kGroupedDim) operand.multiple = group_multiple(capture, op);
  if (check.rule == Rule::kMask) {
    const auto repeats = repeats_of(view, find_argument(capture, op, "self"));
    if (!repeats || *repeats == 0) return;
    operand.repeats = *repeats;
  }
  if (const Value* lengths = find_argument(capture, op, "target_lengths");
      lengths != nullptr && view.sizes.size() == 2) {
    return add_padded(operand, *lengths, operands);
  }
  operands.push_back(std::move(operand));
}

}  // namespace

std::vector<const Check*> checks_of(const Operator& op) {
  std::vector<const Check*> rows;
  const auto name = table_name(op.name);
  for (const auto& check : kChecks) {
    if (check.op == name && find_parameter(op, check.operand)) rows.push_back(&check);
  }
  if (name == kBernoulliWithoutP.op && rows.empty()) rows.push_back(&kBernoulliWithoutP);
  return rows;
}

bool cpu_raises(const Check& check, const Capture& capture, const Op& op) {
  const Value* given = find_argument(capture, op, check.unsafe_with);
  return given == nullptr || given->as<Value::None>() != nullptr;
}

bool may_go_unnoticed(const Check& check, const Capture& capture, const Op& op) {
  if (check.unchecked_on_cuda && !device_of(capture, op).is_cpu()) return true;
  return check.is_saved && (!cpu_raises(check, capture, op) || is_in_inductor_graph(capture, op));
}

std::vector<CheckedOperand> checked_operands(const Capture& capture, const Op& op) {
  std::vector<CheckedOperand> operands;
  for (const Check* check : checks_of(operator_of(capture, op))) {
    const Value& operand = *find_argument(capture, op, check->operand);
    if (const auto* list = operand.as<Value::List>()) {
      const Value* indexed = find_argument(capture, op, check->bound.argument);
      if (indexed != nullptr && indexed->as<View>() != nullptr) {
        add_index_list(*check, *list, *indexed->as<View>(), operands);
      }
    } else if (const auto* view = operand.as<View>()) {
      add_tensor(*check, *view, capture, op, operands);
    } else if (const auto* sparse = operand.as<Sparse>();
               sparse != nullptr && check->bound.kind == kNone && check->rule == Rule::kIndex) {
      add_coordinates(*check, *sparse, operands);
    }
  }
  return operands;
}

const Check* as_compiled(const Check& check) {
  static constexpr auto kWrapping = [] {
    auto rows = std::to_array(kChecks);
    for (auto& row : rows) {
      if (row.rule == Rule::kIndex) row.rule = Rule::kWrappedIndex;
    }
    return rows;
  }();
  return check.rule == Rule::kIndex ? &kWrapping.at(&check - std::begin(kChecks)) : &check;
}

int64_t valid_value(Rule rule) {
  return rule == Rule::kDistribution || rule == Rule::kNonZero ? 1 : 0;
}

bool is_range(Rule rule) { return rule <= Rule::kNonNegative; }

bool is_count(Rule rule) { return rule >= Rule::kOffsets; }

bool checks_above_backend(std::string_view name) { return name == "aten::one_hot"; }

}  // namespace torchrepro::ops
