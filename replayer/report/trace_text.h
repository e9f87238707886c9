#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "formats/trace.h"

// The parts of a capture in words, for the rest of report/ and for `inspect`. Text from the capture
// is made safe to print.
namespace torchrepro {

constexpr size_t kMostListed = 8;

template <typename Item, typename Describe>
std::string list_of(const std::vector<Item>& items, const Describe& describe) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(items.size(), kMostListed); ++i)
    parts.emplace_back(describe(items[i]));
  if (items.size() > kMostListed)
    parts.push_back(fmt::format("and {} more", items.size() - kMostListed));
  return fmt::format("{}", fmt::join(parts, ", "));
}

// "embedding", or "the Triton kernel softmax"
std::string short_name(const Operator& op);
std::string short_name(const Capture& capture, const Op& op);

// " at train.py:88", or an empty text.
std::string at_place(const Capture& capture, const Op& op);

// The same for the line that the job was in while the op ran. For a backward op that is the call of
// `backward()`, where `at_place` gives the forward line that the op belongs to.
std::string at_calling_place(const Capture& capture, size_t index);

// "sub, div at train.py:12, log at train.py:13"
std::string describe_ops(const Capture& capture, const std::vector<size_t>& ops);

// "[2, 11]", or an empty text for a scalar.
std::string describe_position(const Shape& position);

// "train.py:88"
std::string place_of(const Capture& capture, const Frame& frame);

// "train.py:88  loss = criterion(scores, labels)". The further lines of a statement are indented to
// stand under its first, in a text that starts with `before`.
std::string describe_source(const Capture& capture, const Frame& frame,
                            const std::string& before = "");

// A parameter as users know it: "input" for "self".
std::string_view parameter_display_name(std::string_view name);

// "sum(self=int64[16, 10], dtype=float32)"
std::string describe_call(const Capture& capture, const Op& op);
std::string describe_value(const Value& value);

std::string_view name_of(Phase phase);

// The first line of what the job died with.
std::string reported_line(const Capture& capture);

}  // namespace torchrepro
