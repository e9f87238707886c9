#pragma once

#include <algorithm>
#include <string_view>

// Classifies ops by their names, so that no other folder has to spell an op's name. A name has its
// namespace and no overload: "aten::add". Any thread may call these functions.
namespace torchrepro::ops {

// The NaN check: the trace entry that records where a NaN or an inf was noticed. It is not one of
// PyTorch's ops, and is never run. Its arguments are the tensor (`self`) and a description of the
// tensor (`name`).
constexpr std::string_view kNanCheck = "torchrepro::non_finite";

constexpr std::string_view kAtenPrefix = "aten::";

constexpr bool is_aten(std::string_view name) { return name.starts_with(kAtenPrefix); }

// Returns the name as users read it: "add" for "aten::add". Other namespaces are kept.
constexpr std::string_view short_name(std::string_view name) {
  return is_aten(name) ? name.substr(kAtenPrefix.size()) : name;
}

// Returns the key under which the tables in this folder list an ATen op and its in-place variant:
// "scatter" for "aten::scatter_". Returns "" for an op of another namespace.
constexpr std::string_view table_name(std::string_view name) {
  if (!is_aten(name)) return {};
  name = short_name(name);
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

// Returns true for an op that communicates with other processes. Such an op may fill its tensors
// after it has returned.
constexpr bool is_collective(std::string_view name) {
  return name.starts_with("c10d::") || name.starts_with("_c10d_functional::") ||
         name.starts_with("symm_mem::");
}

// Returns true for a collective that puts the ranks' shards of a tensor together.
constexpr bool is_all_gather(std::string_view name) {
  return is_collective(name) && (name.find("allgather") != std::string_view::npos ||
                                 name.find("all_gather") != std::string_view::npos);
}

// Returns true if one of PyTorch's libraries defines the op.
constexpr bool is_built_in(std::string_view name) {
  constexpr std::string_view kPrefixes[] = {
      kAtenPrefix, "prim::", "_c10d_", "inductor::", "profiler::", "fsdp::", "_dtensor::"};
  return is_collective(name) ||
         std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

// Returns true for an op that applies one operation to each tensor of its lists.
constexpr bool is_foreach(std::string_view name) { return name.starts_with("aten::_foreach_"); }

// Returns true for an op that may move its argument's storage to new memory.
constexpr bool is_resize(std::string_view name) { return name.starts_with("aten::resize_"); }

constexpr bool uses_cudnn(std::string_view name) {
  return name.find("cudnn") != std::string_view::npos;
}

constexpr bool is_detach(std::string_view name) { return name == "aten::detach"; }

// Returns true for the op through which `torch.tensor` passes a tensor of Python's numbers.
constexpr bool wraps_python_data(std::string_view name) { return name == "aten::lift_fresh"; }

// Returns true for the op that Tensor.numpy() calls before it exposes the tensor's memory.
constexpr bool precedes_numpy(std::string_view name) { return is_detach(name); }

// Returns true for a view op that gives its argument another shape. Some of these ops also take the
// strides.
constexpr bool is_reshape(std::string_view name) {
  return name == "aten::view" || name == "aten::_unsafe_view" || name == "aten::_reshape_alias";
}

// Returns true for an op whose result is an evenly spaced sequence, such as position ids.
constexpr bool counts_up(std::string_view name) { return name == "aten::arange"; }

}  // namespace torchrepro::ops
