#include "ops/checks.h"

#include <algorithm>

#include "ops/names.h"

namespace torchrepro::ops {
namespace {

using enum Bound::Kind;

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

constexpr Check kChecks[] = {
    label("nll_loss_forward", {kClassDim, "self"}, "ignore_index"),
    label("nll_loss_backward", {kClassDim, "self"}, "ignore_index"),
    label("nll_loss2d_forward", {kClassDim, "self"}, "ignore_index"),
    label("nll_loss2d_backward", {kClassDim, "self"}, "ignore_index"),
    label("multi_margin_loss", {kLastDim, "self"}),
    {"one_hot", "self", Role::kLabel, Rule::kIndex, {kNumber, "num_classes"}},

    token("embedding"),
    token("_embedding_bag"),
    token("_embedding_bag_forward_only"),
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

    probability("binary_cross_entropy", "self"),
    probability("binary_cross_entropy", "target"),
    probability("bernoulli", "p"),
    {"multinomial", "self", Role::kProbability, Rule::kDistribution},

    {"repeat_interleave", "repeats", Role::kCount, Rule::kNonNegative, {}, {}, "output_size"},
    {"segment_reduce", "lengths", Role::kCount, Rule::kNonNegative},
    {"poisson", "self", Role::kValue, Rule::kNonNegative},
    {"normal", "std", Role::kValue, Rule::kNonNegative},
    {"_assert_async", "self", Role::kValue, Rule::kNonZero},
};

// bernoulli(self) has its probabilities where the other overloads have only a shape.
constexpr Check kPlainBernoulli = probability("bernoulli", "self");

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

std::optional<int64_t> product(const Value& value) {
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
    const auto number = product(*argument);
    return number >= 0 ? number : std::nullopt;  // one_hot takes -1 for "as many as needed".
  }
  const auto* view = argument->as<View>();
  if (view == nullptr) return std::nullopt;
  switch (bound.kind) {
    case kFirstDim: return size_at(*view, 0);
    case kLastDim: return size_at(*view, -1);
    case kClassDim: return size_at(*view, view->sizes.size() > 1 ? 1 : 0);
    case kNamedDim: return size_at(*view, integer(find_argument(capture, op, "dim")));
    case kElements: return element_count(view->sizes);
    default: return std::nullopt;
  }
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

}  // namespace

std::vector<const Check*> checks_of(const Operator& op) {
  std::vector<const Check*> rows;
  const auto name = table_name(op.name);
  for (const auto& check : kChecks) {
    if (check.op == name && find_parameter(op, check.operand)) rows.push_back(&check);
  }
  if (name == kPlainBernoulli.op && rows.empty()) rows.push_back(&kPlainBernoulli);
  return rows;
}

bool cpu_raises(const Check& check, const Capture& capture, const Op& op) {
  const Value* given = find_argument(capture, op, check.unsafe_with);
  return given == nullptr || given->as<Value::None>() != nullptr;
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
      const auto kind = info(view->dtype).kind;
      const bool indexes = check->bound.kind != kNone;
      if (indexes ? kind != NumberKind::kInteger : kind == NumberKind::kComplex) continue;
      const auto limit = limit_of(check->bound, capture, op);
      if (indexes && !limit && check->bound.kind != kNumber) continue;
      operands.push_back({check, *view, limit, integer(find_argument(capture, op, check->exempt))});
    }
  }
  return operands;
}

int64_t valid_value(Rule rule) {
  return rule == Rule::kDistribution || rule == Rule::kNonZero ? 1 : 0;
}

bool checks_above_backend(std::string_view name) { return name == "aten::one_hot"; }

}  // namespace torchrepro::ops
