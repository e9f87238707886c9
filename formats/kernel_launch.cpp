#include "formats/kernel_launch.h"

#include <algorithm>

namespace torchrepro {
namespace {

// A capture is untrusted, so an argument may be missing or have any type.
template <typename T>
std::optional<T> argument_as(const Capture& capture, const Op& op, std::string_view name) {
  const Value* argument = find_argument(capture, op, name);
  const T* value = argument != nullptr ? argument->as<T>() : nullptr;
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

Shape counts_in(const Capture& capture, const Op& op, std::string_view name) {
  Shape counts;
  for (const Value& item : argument_as<Value::List>(capture, op, name).value_or(Value::List()))
    counts.push_back(item.as<int64_t>() != nullptr ? std::max<int64_t>(*item.as<int64_t>(), 0) : 0);
  return counts;
}

Value value_of(const Shape& counts) {
  Value::List items;
  for (const int64_t count : counts) items.push_back({count});
  return {std::move(items)};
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
      .written = argument_as<Value::List>(capture, op, "written").value_or(Value::List()),
      .triton = {argument_as<int64_t>(capture, op, "kernel").value_or(0),
                 argument_as<Value::List>(capture, op, "call").value_or(Value::List()),
                 counts_in(capture, op, "storage_bytes"), counts_in(capture, op, "grid")}};
  if (launch.triton.grid.size() != 3) launch.triton.grid.clear();
  const int64_t kind = argument_as<int64_t>(capture, op, "kind").value_or(-1);
  launch.kind = kind >= 0 && kind <= static_cast<int64_t>(LaunchKind::kTritonKernel)
                    ? static_cast<LaunchKind>(kind)
                    : kind_in(launch.description);
  return launch;
}

const TritonKernel* triton_kernel_of(const Capture& capture, const KernelLaunch& launch) {
  const auto& [number, arguments, storage_bytes, grid] = launch.triton;
  if (number < 1 || number > std::ssize(capture.triton_kernels)) return nullptr;
  const TritonKernel& kernel = capture.triton_kernels[number - 1];
  const auto is_tensor = [](const Value& value) { return value.as<View>() != nullptr; };
  const bool fits = kernel.parameters.size() == arguments.size() &&
                    std::ranges::count_if(arguments, is_tensor) == std::ssize(storage_bytes);
  return fits ? &kernel : nullptr;
}

bool is_triton_launch(const Capture& capture, const Op& op) {
  const auto launch = launch_of(capture, op);
  return launch && launch->kind == LaunchKind::kTritonKernel;
}

std::pair<std::vector<Parameter>, Value::List> call_of(const Capture& capture, const Op& op) {
  const auto launch = launch_of(capture, op);
  if (const TritonKernel* kernel = launch ? triton_kernel_of(capture, *launch) : nullptr)
    return {kernel->parameters, launch->triton.arguments};
  return {operator_of(capture, op).parameters, op.arguments};
}

std::vector<NamedTensor> named_tensors_of(const Capture& capture, const Op& op) {
  const auto [parameters, arguments] = call_of(capture, op);
  std::vector<NamedTensor> tensors;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& [name, access] = parameters[i];
    if (const auto* view = arguments[i].as<View>())
      tensors.push_back({name, *view, i, writes(access)});
    const auto* list = is_opaque_launch(capture, op) ? nullptr : arguments[i].as<Value::List>();
    for (size_t item = 0; list != nullptr && item < list->size(); ++item) {
      if (const auto* view = (*list)[item].as<View>())
        tensors.push_back({name + "[" + std::to_string(item) + "]", *view, i, writes(access)});
    }
  }
  return tensors;
}

Operator kernel_launch_operator() {
  return {std::string(kKernelLaunchOperator),
          "",
          Effect::kExternal,
          {{"inputs"},
           {"name"},
           {"written", Access::kWrite},
           {"kind"},
           {"kernel"},
           {"call", Access::kShapeOnly},
           {"storage_bytes"},
           {"grid"}}};
}

std::vector<Value> arguments_of(KernelLaunch launch) {
  return {{std::move(launch.inputs)},
          {std::move(launch.description)},
          {std::move(launch.written)},
          {static_cast<int64_t>(launch.kind)},
          {launch.triton.kernel},
          {std::move(launch.triton.arguments)},
          value_of(launch.triton.storage_bytes),
          value_of(launch.triton.grid)};
}

}  // namespace torchrepro
