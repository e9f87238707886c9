#include "replayer/python_runner/signature.h"

#include <algorithm>

#include "pytorch/ops/describe.h"
#include "pytorch/ops/safety.h"
#include "replayer/engine/kernel.h"
#include "replayer/engine/libraries.h"

namespace torchrepro::python_runner {
namespace {

// If `type` is of this kind, replaces it by the type that it contains and returns true.
bool unwrap(c10::TypePtr& type, c10::TypeKind kind) {
  if (type->kind() != kind) return false;
  type = type->containedType(0);
  return true;
}

}  // namespace

bool Signature::is_optional(size_t recorded_at) const {
  return std::ranges::any_of(arguments, [&](const Argument& argument) {
    return argument.recorded_at == recorded_at && argument.optional;
  });
}

const Signature::Argument* Signature::find(std::string_view name) const {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  return found == arguments.end() ? nullptr : &*found;
}

bool may_be_exported(const Operator& op) {
  try {
    return ops::is_arithmetic(replayer::find_op(op).schema()) || was_loaded(op);
  } catch (const replayer::Unavailable&) {
    return false;
  }
}

bool is_composite(const Operator& op) {
  return replayer::find_op(op).hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
}

Signature signature_of(const Capture& capture, const Op& op) {
  const Operator& recorded = operator_of(capture, op);
  const auto handle = replayer::find_op(recorded);
  const auto& schema = handle.schema();
  Signature signature;
  for (const auto& result : schema.returns())
    signature.result_is_list.push_back(result.type()->kind() == c10::TypeKind::ListType);
  for (const auto& declared : schema.arguments()) {
    auto& argument = signature.arguments.emplace_back();
    auto type = declared.real_type();
    argument.name = declared.name();
    argument.optional = unwrap(type, c10::TypeKind::OptionalType);
    argument.optional_items =
        unwrap(type, c10::TypeKind::ListType) && unwrap(type, c10::TypeKind::OptionalType);
    argument.type = type->str();
    argument.keyword_only = declared.kwarg_only();
    argument.recorded_at = find_parameter(recorded, declared.name());
    const Value schema_default = ops::default_of(declared);
    argument.value = argument.recorded_at && argument.name != "pin_memory"
                         ? op.arguments[*argument.recorded_at]
                         : schema_default;
    argument.is_default = declared.default_value() && argument.value == schema_default;
  }
  return signature;
}

}  // namespace torchrepro::python_runner
