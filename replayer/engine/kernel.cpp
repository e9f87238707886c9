#include "replayer/engine/kernel.h"

#include <ATen/ScalarOps.h>
#include <fmt/format.h>

#include "base/overloaded.h"
#include "pytorch/ops/sparse.h"

namespace torchrepro::replayer {
namespace {

using c10::TypeKind;

std::optional<c10::Scalar> scalar_of(const Value& value) {
  using Result = std::optional<c10::Scalar>;
  return std::visit(
      Overloaded{
          [](bool held) -> Result { return held; }, [](int64_t held) -> Result { return held; },
          [](uint64_t held) -> Result { return held; }, [](double held) -> Result { return held; },
          [](std::complex<double> held) -> Result { return c10::complex<double>(held); },
          [](const auto& /*held*/) -> Result { return std::nullopt; }},
      value.data);
}

// Kernels use these enumerators as indices into tables, so their range is checked first.
bool is_valid_enumerator(TypeKind kind, int64_t code) {
  const auto below = [&](auto count) { return code >= 0 && code < static_cast<int64_t>(count); };
  switch (kind) {
    case TypeKind::ScalarTypeType: return below(c10::ScalarType::Undefined);
    case TypeKind::LayoutType: return below(c10::Layout::NumOptions);
    case TypeKind::MemoryFormatType: return below(c10::MemoryFormat::NumOptions);
    default: return true;
  }
}

class Converter {
 public:
  Converter(const Binder& binder, const Parameter& parameter)
      : binder_(binder), parameter_(parameter) {}

  // `type` is the type that the boxed call expects. `real` is the type in the schema, which
  // distinguishes a dtype, a layout or a memory format from a plain integer.
  [[nodiscard]] std::optional<c10::IValue> convert(const Value& value, const c10::TypePtr& type,
                                                   const c10::TypePtr& real) const {
    switch (type->kind()) {
      case TypeKind::OptionalType:
        if (value.as<Value::None>() != nullptr) return c10::IValue();
        return convert(value, type->containedType(0), real->containedType(0));
      case TypeKind::ListType: return list(value, type->containedType(0), real->containedType(0));
      case TypeKind::TensorType: return tensor(value);
      case TypeKind::NumberType: return scalar_of(value);
      case TypeKind::BoolType:
      case TypeKind::SymBoolType: return held<bool>(value);
      case TypeKind::FloatType:
      case TypeKind::SymFloatType: return held<double>(value);
      case TypeKind::StringType: return held<std::string>(value);
      case TypeKind::IntType:
      case TypeKind::SymIntType: {
        const auto* number = value.as<int64_t>();
        if (number == nullptr || !is_valid_enumerator(real->kind(), *number)) return std::nullopt;
        return *number;
      }
      case TypeKind::DeviceObjType:
        if (const auto* device = value.as<Device>()) return binder_.device(*device);
        return std::nullopt;
      default: return std::nullopt;
    }
  }

 private:
  template <typename T>
  static std::optional<c10::IValue> held(const Value& value) {
    if (const T* inside = value.as<T>()) return *inside;
    return std::nullopt;
  }

  [[nodiscard]] std::optional<c10::IValue> list(const Value& value, const c10::TypePtr& type,
                                                const c10::TypePtr& real) const {
    const auto* items = value.as<Value::List>();
    if (items == nullptr) return std::nullopt;
    c10::impl::GenericList converted(type->kind() == TypeKind::SymIntType ? c10::IntType::get()
                                                                          : type);
    for (const auto& item : *items) {
      auto one = convert(item, type, real);
      if (!one) return std::nullopt;
      converted.push_back(std::move(*one));
    }
    return converted;
  }

  [[nodiscard]] std::optional<c10::IValue> tensor(const Value& value) const {
    if (const auto* view = value.as<View>()) return binder_.tensor(*view, parameter_);
    if (value.as<Value::None>() != nullptr) return at::Tensor();
    if (const auto number = scalar_of(value)) return at::native::wrapped_scalar_tensor(*number);
    const auto* sparse = value.as<Sparse>();
    if (sparse == nullptr) return std::nullopt;
    ops::SparseParts parts{sparse->layout, sparse->coalesced, {}};
    for (const auto& part : sparse->parts) parts.parts.push_back(binder_.tensor(part, parameter_));
    return ops::build_sparse(parts, sparse->sizes);
  }

  const Binder& binder_;
  const Parameter& parameter_;
};

}  // namespace

c10::OperatorHandle find_op(const Operator& recorded) {
  const auto op = c10::Dispatcher::singleton().findSchema({recorded.name, recorded.overload});
  if (!op) throw Unavailable(fmt::format("this torch has no op {}", full_name(recorded)));
  return *op;
}

bool has_cpu_kernel(const Operator& recorded) {
  const auto op = c10::Dispatcher::singleton().findSchema({recorded.name, recorded.overload});
  return op && op->hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
}

c10::Stack build_arguments(const c10::FunctionSchema& schema, const Operator& recorded,
                           const Op& op, const Binder& binder) {
  const auto unavailable = [&](const std::string& argument, std::string_view why) {
    return Unavailable(fmt::format("argument '{}' of {} {}", argument, full_name(recorded), why));
  };
  for (const auto& parameter : recorded.parameters) {
    if (!schema.argumentIndexWithName(parameter.name)) {
      throw unavailable(parameter.name, "does not exist in this torch");
    }
  }
  c10::Stack stack;
  for (const auto& argument : schema.arguments()) {
    const auto index = find_parameter(recorded, argument.name());
    // Pinning changes no value, and raises an error in a torch without an accelerator.
    if (!index || argument.name() == "pin_memory") {
      if (!argument.default_value() && !index)
        throw unavailable(argument.name(), "was not recorded");
      stack.push_back(argument.default_value().value_or(false));
      continue;
    }
    const Value& value = op.arguments[*index];
    auto converted = Converter(binder, recorded.parameters[*index])
                         .convert(value, argument.type(), argument.real_type());
    if (!converted) {
      const auto* opaque = value.as<Opaque>();
      throw unavailable(argument.name(), opaque != nullptr
                                             ? fmt::format("({}) cannot be rebuilt", opaque->what)
                                             : "is not of type " + argument.real_type()->str());
    }
    stack.push_back(std::move(*converted));
  }
  return stack;
}

void call(const c10::OperatorHandle& op, c10::Stack& stack, c10::Device device) {
  // An op with several `out=` arguments returns references to those arguments. The boxed call reads
  // the references after it has popped the arguments, so this copy keeps the tensors alive.
  const c10::Stack kept_alive = stack;  // NOLINT(performance-unnecessary-copy-initialization)
  try {
    op.callBoxed(stack);
  } catch (const c10::NotImplementedError& error) {
    if (!error.msg().starts_with("Could not run")) throw;
    throw Unavailable(fmt::format("{} has no kernel for {}", op.schema().name(),
                                  c10::DeviceTypeName(device.type())));
  }
}

}  // namespace torchrepro::replayer
