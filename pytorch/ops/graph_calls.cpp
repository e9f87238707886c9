#include "pytorch/ops/graph_calls.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "pytorch/ops/describe.h"
#include "pytorch/ops/names.h"
#include "pytorch/ops/safety.h"

namespace torchrepro::ops {
namespace {

using c10::TypeKind;

// Converts a value to a parameter's type as Python's bindings do: they accept an integer for a
// float, and one integer for a list of integers. Returns nullopt if the value does not fit.
std::optional<Value> as_type(Value value, c10::TypePtr type, std::optional<int32_t> length) {
  if (value.as<Opaque>() != nullptr) return std::nullopt;
  if (type->kind() == TypeKind::OptionalType) type = type->containedType(0);
  if (const auto* integer = value.as<int64_t>()) {
    if (type->kind() == TypeKind::FloatType) return Value{static_cast<double>(*integer)};
    if (type->kind() == TypeKind::ListType) value = {Value::List(length.value_or(1), value)};
  }
  if (auto* list = value.as<Value::List>()) {
    if (type->kind() != TypeKind::ListType) return std::nullopt;
    for (auto& item : *list) {
      auto converted = as_type(item, type->containedType(0), std::nullopt);
      if (!converted) return std::nullopt;
      item = std::move(*converted);
    }
  }
  return value;
}

std::optional<std::vector<Value>> bind_arguments(const c10::FunctionSchema& schema,
                                                 const GraphCall& call) {
  std::vector<Value> arguments;
  size_t used = 0;
  for (const auto& declared : schema.arguments()) {
    const auto keyword = call.keywords.find(declared.name());
    const bool by_position = arguments.size() < call.positional.size();
    const bool is_given = by_position || keyword != call.keywords.end();
    if (!is_given && !declared.default_value()) return std::nullopt;
    used += is_given ? 1 : 0;
    auto value = as_type(by_position ? call.positional[arguments.size()]
                         : is_given  ? keyword->second
                                     : default_of(declared),
                         declared.type(), declared.N());
    if (!value) return std::nullopt;
    arguments.push_back(std::move(*value));
  }
  if (used != call.positional.size() + call.keywords.size()) return std::nullopt;
  return arguments;
}

// Converts an argument for a call that needs only shapes. A tensor becomes a meta tensor.
c10::IValue to_meta_argument(const Value& value) {
  if (const auto* view = value.as<View>()) {
    const auto options = at::device(at::kMeta).dtype(static_cast<c10::ScalarType>(view->dtype));
    return at::empty({extent(*view).end / info(view->dtype).size}, options)
        .as_strided(view->sizes, view->strides, view->offset);
  }
  if (const auto* list = value.as<Value::List>()) {
    c10::List<int64_t> integers;
    for (const auto& item : *list) {
      if (item.as<int64_t>() != nullptr) integers.push_back(*item.as<int64_t>());
    }
    return integers;
  }
  if (const auto* integer = value.as<int64_t>()) return *integer;
  if (const auto* real = value.as<double>()) return *real;
  if (const auto* flag = value.as<bool>()) return *flag;
  return {};
}

// Runs a view op on meta tensors, and returns its results as views of `base`. This is needed
// because the graph's text does not give a view's storage offset.
std::optional<std::vector<Value>> views_made_by(const c10::OperatorHandle& op,
                                                torch::jit::Stack stack, const View& base) {
  try {
    op.callBoxed(stack);
  } catch (const c10::Error&) {
    return std::nullopt;
  }
  if (stack.size() != 1 || !(stack[0].isTensor() || stack[0].isTensorList())) return std::nullopt;
  std::vector<Value> views;
  for (const auto& tensor :
       stack[0].isTensor() ? std::vector{stack[0].toTensor()} : stack[0].toTensorVector()) {
    if (base.conjugate || base.negative) return std::nullopt;
    views.push_back(
        {View{base.storage, static_cast<DType>(tensor.scalar_type()), tensor.storage_offset(),
              tensor.sizes().vec(), tensor.strides().vec(), tensor.is_conj(), tensor.is_neg()}});
  }
  return views;
}

bool is_list(const c10::Argument& declared) {
  return declared.type()->kind() == TypeKind::ListType;
}

// Fills in the call's results. An in-place op returns the arguments that it writes to.
void add_results(const c10::FunctionSchema& schema, BoundCall& bound) {
  const auto& returns = schema.returns();
  const auto* first_list = bound.arguments.empty() ? nullptr : bound.arguments[0].as<Value::List>();
  if (returns.empty()) {
    if (first_list != nullptr) bound.tensors = *first_list;
  } else if (returns.size() == 1 && is_list(returns[0])) {
    if (first_list != nullptr && is_foreach(schema.name()))
      bound.tensors.resize(first_list->size());
    bound.results = {{bound.tensors}};
  } else {
    bound.tensors.resize(returns.size());
    for (size_t i = 0; i < returns.size() && schema.is_mutable(); ++i) {
      for (size_t at = 0; at < bound.arguments.size(); ++at) {
        if (schema.may_alias({c10::SchemaArgType::output, i}, {c10::SchemaArgType::input, at}))
          bound.tensors[i] = bound.arguments[at];
      }
    }
    bound.results = bound.tensors;
  }
}

}  // namespace

std::optional<BoundCall> bind_call(const GraphCall& call) {
  const size_t dot = std::min(call.op.find('.'), call.op.size());
  const auto op = c10::Dispatcher::singleton().findSchema(
      {call.op.substr(0, dot), call.op.substr(std::min(dot + 1, call.op.size()))});
  if (!op || !is_arithmetic(op->schema())) return std::nullopt;
  auto arguments = bind_arguments(op->schema(), call);
  if (!arguments) return std::nullopt;
  BoundCall bound{describe(*op), std::move(*arguments), {}, call.results};
  const bool may_draw = op->hasTag(at::Tag::nondeterministic_seeded);
  torch::jit::Stack shapes;
  if (may_draw || bound.op.effect == Effect::kView)
    std::ranges::transform(bound.arguments, std::back_inserter(shapes), to_meta_argument);
  bound.random = may_draw && draws_random(*op, shapes);
  if (bound.op.effect == Effect::kView) {
    const auto* base = bound.arguments.at(0).as<View>();
    auto views = base != nullptr ? views_made_by(*op, std::move(shapes), *base) : std::nullopt;
    if (!views) return std::nullopt;
    bound.tensors = std::move(*views);
  }
  add_results(op->schema(), bound);
  return bound;
}

bool may_write_arguments(const GraphCall& call) {
  const auto name = std::string_view(call.op).substr(0, call.op.find('.'));
  const bool is_pure_library = is_aten(name) || name.starts_with("prims::");
  return name.ends_with('_') || !is_pure_library;
}

}  // namespace torchrepro::ops
