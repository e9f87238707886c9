#pragma once

#include <string_view>

namespace torchrepro::ops {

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
