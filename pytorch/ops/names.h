#pragma once

#include <algorithm>
#include <string_view>

// What an op's name alone says. Names have their namespace and no overload: "aten::add".
namespace torchrepro::ops {

// The entry that marks where a NaN or an inf was noticed. It is not one of PyTorch's ops, and is
// never run. Its arguments are the tensor (`self`) and what that tensor is (`name`).
constexpr std::string_view kNanCheck = "torchrepro::non_finite";

constexpr std::string_view kAtenPrefix = "aten::";

constexpr bool is_aten(std::string_view name) { return name.starts_with(kAtenPrefix); }

// The name as users read it: "add" for "aten::add". Other namespaces are kept.
constexpr std::string_view short_name(std::string_view name) {
  return is_aten(name) ? name.substr(kAtenPrefix.size()) : name;
}

// The name under which the tables list an ATen op and its in-place twin: "aten::scatter_" is
// "scatter". Empty for an op of another namespace.
constexpr std::string_view table_name(std::string_view name) {
  if (!is_aten(name)) return {};
  name = short_name(name);
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

// A collective fills its tensors after it has returned, with what other processes have sent.
constexpr bool is_collective(std::string_view name) {
  return name.starts_with("c10d::") || name.starts_with("_c10d_functional::") ||
         name.starts_with("symm_mem::");
}

// Whether one of PyTorch's own libraries defines it.
constexpr bool is_built_in(std::string_view name) {
  constexpr std::string_view kPrefixes[] = {
      kAtenPrefix, "prim::", "_c10d_", "inductor::", "profiler::", "fsdp::", "_dtensor::"};
  return is_collective(name) ||
         std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

// It applies one elementwise op to each tensor of its lists.
constexpr bool is_foreach(std::string_view name) { return name.starts_with("aten::_foreach_"); }

// It may move its argument's storage to new memory.
constexpr bool is_resize(std::string_view name) { return name.starts_with("aten::resize_"); }

constexpr bool uses_cudnn(std::string_view name) {
  return name.find("cudnn") != std::string_view::npos;
}

// Tensor.numpy() calls this op before it hands the memory out.
constexpr bool precedes_numpy(std::string_view name) { return name == "aten::detach"; }

// It gives its argument another shape. Some of these also fix the strides.
constexpr bool is_reshape(std::string_view name) {
  return name == "aten::view" || name == "aten::_unsafe_view" || name == "aten::_reshape_alias";
}

// Its results count up in equal steps, as positions do.
constexpr bool counts_up(std::string_view name) { return name == "aten::arange"; }

}  // namespace torchrepro::ops
