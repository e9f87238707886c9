#pragma once

#include <string_view>

namespace torchrepro::ops {

// What the recorder enters in a trace beside PyTorch's ops. None of them is ever run.
constexpr std::string_view kAlarm = "torchrepro::non_finite";  // (self, name): `--nan` found one.
constexpr std::string_view kCompiled =
    "torchrepro::compiled";  // (inputs, name): kernels we cannot see.

// A collective fills its tensors after it has returned, with what other processes have sent.
constexpr bool is_collective(std::string_view name) {
  return name.starts_with("c10d::") || name.starts_with("_c10d_functional::") ||
         name.starts_with("symm_mem::");
}

// The name under which the tables list an ATen op and its in-place twin: "aten::scatter_" is
// "scatter". Empty for an op of another namespace.
constexpr std::string_view table_name(std::string_view name) {
  constexpr std::string_view kAten = "aten::";
  if (!name.starts_with(kAten)) return {};
  name.remove_prefix(kAten.size());
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

}  // namespace torchrepro::ops
