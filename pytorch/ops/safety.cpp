#include "pytorch/ops/safety.h"

#include <algorithm>

namespace torchrepro::ops {
namespace {

using c10::TypeKind;

TypeKind innermost_kind(c10::TypePtr type) {
  while (type->kind() == TypeKind::OptionalType || type->kind() == TypeKind::ListType) {
    type = type->containedType(0);
  }
  return type->kind();
}

bool is_tensor(const c10::Argument& argument) {
  return innermost_kind(argument.type()) == TypeKind::TensorType;
}

// Returns false for a file name, and for a storage, stream, class or future, which are handles to
// something outside the op.
bool has_harmless_type(const c10::Argument& argument) {
  switch (innermost_kind(argument.type())) {
    case TypeKind::StringType: {
      const auto named = [&](const char* word) {
        return argument.name().find(word) != std::string::npos;
      };
      return !named("file") && !named("path");
    }
    case TypeKind::TensorType:
    case TypeKind::NumberType:
    case TypeKind::BoolType:
    case TypeKind::SymBoolType:
    case TypeKind::IntType:
    case TypeKind::SymIntType:
    case TypeKind::FloatType:
    case TypeKind::SymFloatType:
    case TypeKind::DeviceObjType:
    case TypeKind::GeneratorType: return true;
    default: return false;
  }
}

}  // namespace

bool is_arithmetic(const c10::FunctionSchema& schema) {
  using std::ranges::all_of;
  using std::ranges::any_of;
  return schema.name().starts_with("aten::") && !schema.is_vararg() && !schema.is_varret() &&
         all_of(schema.arguments(), has_harmless_type) &&
         all_of(schema.returns(), has_harmless_type) &&
         (any_of(schema.arguments(), is_tensor) || any_of(schema.returns(), is_tensor));
}

}  // namespace torchrepro::ops
