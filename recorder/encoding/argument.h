#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include <string_view>
#include <variant>

// An op's arguments and results as the recorder reads them, whether or not the call is boxed. The
// dispatcher hook makes them on the op's thread. Each Argument borrows from the call, so making one
// allocates nothing and changes no reference count.
namespace torchrepro::recorder {

// A value of any other type stays boxed as an IValue. A dtype or a layout is an integer.
using Argument =
    std::variant<std::monostate, const at::Tensor*, int64_t, bool, double, c10::Device,
                 c10::IntArrayRef, c10::SymIntArrayRef, const c10::SymInt*, const c10::Scalar*,
                 at::TensorList, const at::ITensorListRef*, std::string_view, const c10::IValue*>;
using Arguments = c10::ArrayRef<Argument>;

inline bool is_none(const Argument& argument) {
  return std::holds_alternative<std::monostate>(argument);
}

// Returns whether the argument is `false` or 0.0.
inline bool is_off(const Argument& argument) {
  const auto* flag = std::get_if<bool>(&argument);
  const auto* real = std::get_if<double>(&argument);
  return (flag != nullptr && !*flag) || (real != nullptr && *real == 0);
}

inline Argument borrow(const c10::IValue& value) {
  if (value.isTensor()) return &value.toTensor();
  if (value.isNone()) return {};
  if (value.isInt()) return value.toInt();
  if (value.isBool()) return value.toBool();
  if (value.isDouble()) return value.toDouble();
  if (value.isDevice()) return value.toDevice();
  return &value;
}

// Borrows an unboxed argument, which has one of the C++ types of an op's schema.
template <typename Value>
Argument borrow(const Value& value) {
  if constexpr (requires { value.has_value(); }) {
    return value.has_value() ? borrow(*value) : Argument();
  } else if constexpr (std::is_enum_v<Value>) {
    return static_cast<int64_t>(value);
  } else if constexpr (std::is_same_v<Value, std::vector<at::Tensor>>) {
    return at::TensorList(value);
  } else if constexpr (requires { Argument(std::in_place_type<const Value*>); }) {
    return Argument(std::in_place_type<const Value*>, &value);
  } else {
    return Argument(std::in_place_type<Value>, value);
  }
}

inline c10::SmallVector<Argument, 12> borrow_all(c10::ArrayRef<c10::IValue> values) {
  c10::SmallVector<Argument, 12> arguments;
  for (const auto& value : values) arguments.push_back(borrow(value));
  return arguments;
}

}  // namespace torchrepro::recorder
