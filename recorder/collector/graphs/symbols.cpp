#include "recorder/collector/graphs/symbols.h"

#include <algorithm>
#include <cmath>

namespace torchrepro::collector {
namespace {

// A long double holds any 64-bit integer exactly.
using Real = long double;

enum class Gives : uint8_t { kAsOperands, kInteger, kReal };

struct Function {
  std::string_view name;
  Gives gives;
  Real (*apply)(Real left, Real right);  // With over two operands, this is applied repeatedly.
};

Real divide(Real left, Real right) { return left / right; }
Real divide_down(Real left, Real right) { return std::floor(left / right); }
Real modulo(Real left, Real right) { return left - right * std::floor(left / right); }
Real power(Real left, Real right) { return std::pow(left, right); }
Real same(Real left, Real /*right*/) { return left; }
Real round_down(Real left, Real /*right*/) { return std::floor(left); }
Real round_up(Real left, Real /*right*/) { return std::ceil(left); }

using enum Gives;

// Python's operators, and the functions of torch/utils/_sympy/functions.py.
constexpr Function kFunctions[] = {
    {"+", kAsOperands, [](Real left, Real right) { return left + right; }},
    {"-", kAsOperands, [](Real left, Real right) { return left - right; }},
    {"*", kAsOperands, [](Real left, Real right) { return left * right; }},
    {"Max", kAsOperands, [](Real left, Real right) { return std::max(left, right); }},
    {"Min", kAsOperands, [](Real left, Real right) { return std::min(left, right); }},
    {"Identity", kAsOperands, same},
    {"**", kAsOperands, power},
    {"PowByNatural", kInteger, power},
    {"FloatPow", kReal, power},
    {"/", kReal, divide},
    {"IntTrueDiv", kReal, divide},
    {"FloatTrueDiv", kReal, divide},
    {"//", kInteger, divide_down},
    {"FloorDiv", kInteger, divide_down},
    {"CleanDiv", kInteger, divide_down},
    {"CeilDiv", kInteger, [](Real left, Real right) { return std::ceil(left / right); }},
    {"%", kAsOperands, modulo},
    {"Mod", kAsOperands, modulo},
    {"PythonMod", kAsOperands, modulo},
    {"ToFloat", kReal, same},
    {"floor", kInteger, round_down},
    {"FloorToInt", kInteger, round_down},
    {"ceiling", kInteger, round_up},
    {"CeilToInt", kInteger, round_up},
    {"TruncToInt", kInteger, [](Real left, Real /*right*/) { return std::trunc(left); }},
    {"OpaqueUnaryFn_sqrt", kReal, [](Real left, Real /*right*/) { return std::sqrt(left); }},
};

std::optional<Real> real_of(const Value& value) {
  if (const auto* integer = value.as<int64_t>()) return *integer;
  if (const auto* real = value.as<double>()) return *real;
  return std::nullopt;
}

}  // namespace

void Symbols::bind(const Node& input, const Value& passed) {
  const auto bind_one = [&](const Term& term, const Value& value) {
    if (term.kind == Term::Kind::kName && real_of(value)) values_.try_emplace(term.name, value);
  };
  if (input.number) bind_one(*input.number, passed);
  const auto* view = passed.as<View>();
  if (view == nullptr || !input.tensor || input.tensor->sizes.size() != view->sizes.size()) return;
  for (size_t dim = 0; dim < view->sizes.size(); ++dim) {
    bind_one(input.tensor->sizes[dim], {view->sizes[dim]});
    bind_one(input.tensor->strides[dim], {view->strides[dim]});
  }
}

std::optional<Value> Symbols::evaluate(const Term& term) const {
  if (term.kind == Term::Kind::kLiteral && real_of(term.literal)) return term.literal;
  if (term.kind == Term::Kind::kName) {
    const auto found = values_.find(term.name);
    return found != values_.end() ? std::optional(found->second) : std::nullopt;
  }
  const auto* function = std::ranges::find(kFunctions, term.name, &Function::name);
  if (term.kind != Term::Kind::kFunction || function == std::end(kFunctions) || term.items.empty())
    return std::nullopt;
  std::vector<Real> operands;
  bool is_real = function->gives == kReal;
  for (const auto& item : term.items) {
    const auto value = evaluate(item);
    if (!value) return std::nullopt;
    operands.push_back(real_of(*value).value());
    is_real |= function->gives == kAsOperands && value->as<double>() != nullptr;
  }
  Real result = function->apply(operands[0], operands.size() > 1 ? operands[1] : operands[0]);
  for (size_t i = 2; i < operands.size(); ++i) result = function->apply(result, operands[i]);
  if (is_real || result != std::trunc(result)) return Value{static_cast<double>(result)};
  if (std::abs(result) > static_cast<Real>(INT64_MAX)) return std::nullopt;
  return Value{static_cast<int64_t>(result)};
}

std::optional<View> Symbols::evaluate(const TensorType& type) const {
  View view{.dtype = type.dtype};
  for (const auto& [terms, numbers] :
       {std::pair(&type.sizes, &view.sizes), std::pair(&type.strides, &view.strides)}) {
    for (const auto& term : *terms) {
      const auto value = evaluate(term).value_or(Value());
      if (value.as<int64_t>() == nullptr || *value.as<int64_t>() < 0) return std::nullopt;
      numbers->push_back(*value.as<int64_t>());
    }
  }
  return view;
}

}  // namespace torchrepro::collector
