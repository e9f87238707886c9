#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "replayer/report/op_summary.h"

// Phrases for ops, values and source lines, which all text output shares. Every result is safe to
// print on a terminal.
namespace torchrepro {

constexpr size_t kMostListed = 8;

// Joins the first kMostListed items with commas, and counts the rest.
template <typename Item, typename Describe>
std::string list_of(const std::vector<Item>& items, const Describe& describe) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(items.size(), kMostListed); ++i)
    parts.emplace_back(describe(items[i]));
  if (items.size() > kMostListed)
    parts.push_back(fmt::format("and {} more", items.size() - kMostListed));
  return fmt::format("{}", fmt::join(parts, ", "));
}

// "train.py:88"
std::string place_of(const SourceLocation& source);

// " at train.py:88", or an empty text for an unknown location.
std::string at_place(const std::optional<SourceLocation>& source);

// "train.py:88  loss = criterion(scores, labels)", after the prefix. Further lines of the statement
// are indented to stand under the first.
std::string describe_source(const SourceLocation& source, const std::string& prefix = "");

// "in the backward pass of train.py:88  loss = ...", or an empty text for an unknown location.
std::string describe_where(const OpSummary& op);

// "log at train.py:13"
std::string describe_op(const OpSummary& op);

// "sub, div at train.py:12, log at train.py:13"
std::string describe_ops(const std::vector<OpSummary>& ops);

// "[2, 11]", or an empty text for a scalar.
std::string describe_position(const Shape& position);

// " at [2, 11]", or an empty text for a scalar.
std::string at_position(const Shape& position);

// Returns a parameter's name as Python users know it: "input" for "self".
std::string_view parameter_display_name(std::string_view name);

// "int64[16, 10]"
std::string describe_tensor(DType dtype, const Shape& sizes);

// Spells an argument much as Python would. A tensor is shown as its dtype and shape.
std::string describe_value(const Value& value);

// "sum(self=int64[16, 10], dtype=float32)"
std::string describe_call(const Capture& capture, const Op& op);

std::string_view name_of(Phase phase);

}  // namespace torchrepro
