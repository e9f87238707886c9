#include "pytorch/ops/display_name.h"

#include "formats/kernel_launch.h"
#include "pytorch/ops/names.h"

namespace torchrepro::ops {

std::string_view display_name(std::string_view operator_name) {
  if (operator_name == kKernelLaunchOperator) return "compiled code or a kernel";
  return operator_name == kNanCheck ? "the check for NaN and inf" : short_name(operator_name);
}

std::string display_name(const Capture& capture, const Op& op) {
  if (const auto launch = launch_of(capture, op); launch && !launch->description.empty())
    return launch->description;
  return std::string(display_name(operator_of(capture, op).name));
}

std::string public_name(const Capture& capture, const Op& op) {
  if (const auto launch = launch_of(capture, op)) {
    if (const TritonKernel* kernel = triton_kernel_of(capture, *launch)) return kernel->name;
  }
  const std::string& name = operator_of(capture, op).name;
  return is_opaque_launch(capture, op) || name == kNanCheck ? display_name(capture, op) : name;
}

}  // namespace torchrepro::ops
