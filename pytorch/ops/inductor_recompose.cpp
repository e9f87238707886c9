#include "pytorch/ops/inductor_recompose.h"

#include <algorithm>

namespace torchrepro::ops {
namespace {

using Calls = std::vector<GraphCall>;

Value dtype_value(const View& view) { return {static_cast<int64_t>(view.dtype)}; }

// These two accessors throw if a call has unexpected arguments. The call is then kept unchanged.
const View& view_at(const std::vector<Value>& values, size_t index) {
  return std::get<View>(values.at(index).data);
}
int64_t integer_of(const Value& value) { return std::get<int64_t>(value.data); }

std::map<std::string, Value> options_of(const View& view, const GraphContext& context) {
  return {{"dtype", dtype_value(view)}, {"device", {context.device_of(view)}}};
}

Calls convert(const GraphCall& call, const GraphContext& context) {
  return {{"aten::_to_copy",
           {call.positional.at(0)},
           options_of(view_at(call.results, 0), context),
           call.results}};
}

Calls iota_as_arange(const GraphCall& call, const GraphContext& context) {
  const int64_t start = integer_of(call.keywords.at("start"));
  const int64_t step = integer_of(call.keywords.at("step"));
  const int64_t end = start + step * integer_of(call.positional.at(0));
  return {{"aten::arange.start_step",
           {{start}, {end}, {step}},
           options_of(view_at(call.results, 0), context),
           call.results}};
}

Calls multiply_and_add(const GraphCall& call, const GraphContext& context) {
  const auto& operands = call.positional;
  const View& result = view_at(call.results, 0);
  Shape sizes;  // The product's shape, which may be smaller than the sum's.
  for (const Value& factor : std::span(operands).first(std::min<size_t>(operands.size(), 2))) {
    if (factor.as<View>() == nullptr) continue;
    const Shape& own = factor.as<View>()->sizes;
    if (own.size() > sizes.size()) sizes.insert(sizes.begin(), own.size() - sizes.size(), 1);
    std::transform(own.rbegin(), own.rend(), sizes.rbegin(), sizes.rbegin(),
                   [](int64_t one, int64_t other) { return one == 1 ? other : one; });
  }
  const Value product{context.make_tensor(result, result.dtype, sizes)};
  return {{"aten::mul.Tensor", {operands.at(0), operands.at(1)}, {}, {product}},
          {"aten::add.Tensor", {product, operands.at(2)}, {}, call.results}};
}

// Inductor has a separate random generator, so a replay has only placeholder values for the result.
Calls draw_reals(const GraphCall& call, const GraphContext& context) {
  const bool is_normal = call.positional.at(2) == Value{std::string("randn")};
  return {{is_normal ? "aten::randn" : "aten::rand",
           {call.positional.at(0)},
           options_of(view_at(call.results, 0), context),
           call.results}};
}

Calls draw_integers(const GraphCall& call, const GraphContext& context) {
  const auto& given = call.positional;
  return {{"aten::randint.low",
           {given.at(0), given.at(1), given.at(2)},
           options_of(view_at(call.results, 0), context),
           call.results}};
}

Calls no_calls(const GraphCall& /*call*/, const GraphContext& /*context*/) { return {}; }

// Computes the op's two results: the largest element, and the sum of the shifted exponentials.
Calls prepare_softmax(const GraphCall& call, const GraphContext& context) {
  const View& input = view_at(call.positional, 0);
  const Value dims{Value::List{call.positional.at(1)}};
  const Value largest{view_at(call.results, 0)};
  const Value shifted{context.make_tensor(input, input.dtype, input.sizes)};
  const Value raised{context.make_tensor(input, input.dtype, input.sizes)};
  return {{"aten::amax", {{input}, dims, {true}}, {}, {largest}},
          {"aten::sub.Tensor", {{input}, largest}, {}, {shifted}},
          {"aten::exp", {shifted}, {}, {raised}},
          {"aten::sum.dim_IntList", {raised, dims, {true}}, {}, {call.results.at(1)}}};
}

// The second result stays unknown. Inductor's op gives each maximum's position within its pooling
// window, which ATen's op does not.
Calls max_pool(const GraphCall& call, const GraphContext& /*context*/) {
  const bool has_volume = std::get<Value::List>(call.positional.at(1).data).size() == 3;
  return {{has_volume ? "aten::max_pool3d_with_indices" : "aten::max_pool2d_with_indices",
           call.positional,
           {},
           {call.results.at(0)}}};
}

// A reshape becomes a view if the strides allow that, and otherwise a copy and a view of the copy.
Calls reshape(const GraphCall& call, const GraphContext& context) {
  const GraphCall view{"aten::view", call.positional};
  if (auto bound = bind_call(view)) return {view};
  const View& input = view_at(call.positional, 0);
  const Value copy{context.make_tensor(input, input.dtype, input.sizes)};
  const Value contiguous_format{int64_t{0}};
  return {{"aten::clone", {{input}}, {{"memory_format", contiguous_format}}, {copy}},
          {"aten::_unsafe_view", {copy, call.positional.at(1)}}};
}

// Inductor decomposes nll_loss into gather(scores, dim, where(labels != ignored, labels, 0)). If
// the gather has that pattern, this puts the loss op back in front of it, so that a bad label is
// reported as a label. Nothing reads the loss op's result.
Calls gather_or_loss(const GraphCall& call, const GraphContext& context) {
  const GraphCall* choice = context.producer_of(call.positional.at(2));
  if (choice == nullptr || choice->op != "aten::where.self") return {call};
  const GraphCall* comparison = context.producer_of(choice->positional.at(0));
  const Value& labels = choice->positional.at(1);
  const size_t rank = view_at(call.positional, 0).sizes.size();
  const auto is_loss = [](const std::string& name) {
    return name == "cross_entropy" || name == "nll_loss";
  };
  if (comparison == nullptr || comparison->op != "aten::ne.Scalar" ||
      comparison->positional.at(0) != labels || rank == 3 || rank > 4 ||
      integer_of(call.positional.at(1)) != (rank > 1 ? 1 : 0) ||
      view_at(choice->positional, 1).sizes.size() + 1 != rank ||
      std::ranges::none_of(context.calls_on_line(), is_loss)) {
    return {call};
  }
  const Value mean{int64_t{1}};
  return {{rank == 4 ? "aten::nll_loss2d_forward" : "aten::nll_loss_forward",
           {call.positional.at(0), labels, {}, mean, comparison->positional.at(1)}},
          call};
}

struct Recomposition {
  std::string_view op;
  Calls (*rewrite)(const GraphCall&, const GraphContext&);
};

// Each row names an op of an Inductor graph, and the function that returns the calls to replace it.
constexpr Recomposition kRecompositions[] = {
    {"aten::gather", gather_or_loss},
    {"aten::reshape", reshape},
    {"aten::_assert_scalar", no_calls},
    {"aten::_assert_tensor_metadata", no_calls},
    {"prims::convert_element_type", convert},
    {"prims::device_put", convert},
    {"prims::inductor_force_stride_order", convert},
    {"prims::iota", iota_as_arange},
    {"prims::fma", multiply_and_add},
    {"prims::inductor_seed", no_calls},
    {"prims::inductor_seeds", no_calls},
    {"prims::inductor_lookup_seed", no_calls},
    {"prims::inductor_random", draw_reals},
    {"prims::inductor_randint", draw_integers},
    {"prims::prepare_softmax_online", prepare_softmax},
    {"prims::_low_memory_max_pool_with_offsets", max_pool},
    {"prims::_low_memory_max_pool_offsets_to_indices", no_calls},
};

// Each row names an op of an Inductor graph, and the ATen op that takes the same arguments.
constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
    {"prims::rev", "aten::flip"},
    {"prims::_unsafe_index_put_", "aten::index_put_"},
};

}  // namespace

std::vector<GraphCall> recompose(const GraphCall& call, const GraphContext& context) {
  for (const auto& [inductor_name, ordinary] : kSynonyms) {
    if (call.op == inductor_name)
      return {{std::string(ordinary), call.positional, call.keywords, call.results}};
  }
  const auto* recomposition = std::ranges::find(kRecompositions, call.op, &Recomposition::op);
  if (recomposition == std::end(kRecompositions)) return {call};
  try {
    return recomposition->rewrite(call, context);
  } catch (const std::out_of_range&) {
    return {call};
  } catch (const std::bad_variant_access&) {
    return {call};
  }
}

GraphCall copy_call(const View& to, const View& from) { return {"aten::copy_", {{to}, {from}}}; }

}  // namespace torchrepro::ops
