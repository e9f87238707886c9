#include "pytorch/ops/display_name.h"

#include "pytorch/ops/names.h"

namespace torchrepro::ops {

std::string_view display_name(std::string_view operator_name) {
  if (operator_name == kCompiled) return "compiled code or a kernel";
  return operator_name == kNanCheck ? "the check for NaN and inf" : short_name(operator_name);
}

std::string display_name(const Capture& capture, const Op& op) {
  const std::string& operator_name = operator_of(capture, op).name;
  const Value* name = operator_name == kCompiled ? find_argument(capture, op, "name") : nullptr;
  const auto* text = name != nullptr ? name->as<std::string>() : nullptr;
  return text != nullptr ? *text : std::string(display_name(operator_name));
}

std::string public_name(const Capture& capture, const Op& op) {
  const std::string& name = operator_of(capture, op).name;
  return name == kCompiled || name == kNanCheck ? display_name(capture, op) : name;
}

}  // namespace torchrepro::ops
