#pragma once

#include <string_view>

// Guesses what a parameter means from its name, whatever the op. The minimizer uses the guesses to
// find arguments that must change together, and tests each guess by a replay. The scanner uses them
// to run ops on a batch of another size.
namespace torchrepro::ops {

// Returns true if the parameter holds the lengths or the offsets of the parts of another argument.
constexpr bool names_counts(std::string_view name) {
  return name.ends_with("lengths") || name == "split_sizes" || name == "repeats" ||
         name == "offsets" || name == "offs";
}

constexpr bool names_offsets(std::string_view name) { return name.starts_with("offs"); }

// Returns true if an integer parameter of this name, or each integer in a list, gives a size.
constexpr bool names_sizes(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return has("size") || has("shape") || has("lengths") || name == "N" || name == "C" ||
         name == "HxW";
}

// Returns true if a job may have computed an integer of this name from the sizes of its batch.
constexpr bool may_follow_batch(std::string_view name) {
  return name == "size" || name == "shape" || name == "end" || name == "length" ||
         name == "repeats" || name == "split_size" || name == "split_sizes" || name == "n" ||
         name == "N" || name == "HxW";
}

}  // namespace torchrepro::ops
