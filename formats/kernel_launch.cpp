#include "formats/kernel_launch.h"

namespace torchrepro {
namespace {

// A capture is untrusted, so an argument may be missing or have any type.
template <typename T>
std::optional<T> argument_as(const Capture& capture, const Op& op, std::string_view name) {
  const Value* argument = find_argument(capture, op, name);
  const T* value = argument != nullptr ? argument->as<T>() : nullptr;
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

// Infers the kind of a launch that was stored without the optional argument `kind`.
LaunchKind kind_in(std::string_view description) {
  if (description.starts_with("the Triton kernel")) return LaunchKind::kTritonKernel;
  return description.ends_with("a CUDA graph") || description.starts_with("a CUDA graph")
             ? LaunchKind::kCudaGraph
             : LaunchKind::kInductorGraph;
}

}  // namespace

bool is_opaque_launch(const Operator& op) { return op.name == kKernelLaunchOperator; }

bool is_opaque_launch(const Capture& capture, const Op& op) {
  return is_opaque_launch(operator_of(capture, op));
}

std::optional<KernelLaunch> launch_of(const Capture& capture, const Op& op) {
  if (!is_opaque_launch(capture, op)) return std::nullopt;
  KernelLaunch launch{
      .description = argument_as<std::string>(capture, op, "name").value_or(""),
      .inputs = argument_as<Value::List>(capture, op, "inputs").value_or(Value::List()),
      .written = argument_as<Value::List>(capture, op, "written").value_or(Value::List())};
  const int64_t kind = argument_as<int64_t>(capture, op, "kind").value_or(-1);
  launch.kind = kind >= 0 && kind <= static_cast<int64_t>(LaunchKind::kTritonKernel)
                    ? static_cast<LaunchKind>(kind)
                    : kind_in(launch.description);
  return launch;
}

Operator kernel_launch_operator() {
  return {std::string(kKernelLaunchOperator),
          "",
          Effect::kExternal,
          {{"inputs"}, {"name"}, {"written", Access::kWrite}, {"kind"}}};
}

std::vector<Value> arguments_of(KernelLaunch launch) {
  return {{std::move(launch.inputs)},
          {std::move(launch.description)},
          {std::move(launch.written)},
          {static_cast<int64_t>(launch.kind)}};
}

}  // namespace torchrepro
