#pragma once

#include <string_view>

// What ATen's names for parameters say about them, whatever the op. The minimizer uses these to
// guess which arguments must change together, and tries each guess by a replay. The scanner uses
// them to run ops on a batch of other sizes.
namespace torchrepro::ops {

// Its integers are the lengths of the parts of another argument, or say where those parts start.
constexpr bool names_counts(std::string_view name) {
  return name.ends_with("lengths") || name == "split_sizes" || name == "repeats" ||
         name == "offsets" || name == "offs";
}

constexpr bool names_offsets(std::string_view name) { return name.starts_with("offs"); }

// An integer of this name, or each one in a list, gives a size.
constexpr bool names_sizes(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return has("size") || has("shape") || has("lengths") || name == "N" || name == "C" ||
         name == "HxW";
}

// A program may have computed an integer of this name from the size of its batch's tensors.
constexpr bool may_follow_batch(std::string_view name) {
  return name == "size" || name == "shape" || name == "end" || name == "length" ||
         name == "repeats" || name == "split_size" || name == "split_sizes" || name == "n" ||
         name == "N" || name == "HxW";
}

}  // namespace torchrepro::ops
