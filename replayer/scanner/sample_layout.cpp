#include "replayer/scanner/sample_layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace torchrepro::scanner {
namespace {

using Column = std::vector<const FieldLayout*>;

std::optional<Difference> difference_in_type(const FieldLayout& field, const Column& others) {
  std::set<std::string> types;
  for (const auto* other : others) types.insert(other->type);
  if (types.contains(field.type)) return std::nullopt;
  return Difference{fmt::format("{} is {}", field.name, field.type),
                    fmt::format("the others are {}", fmt::join(types, " or "))};
}

std::optional<Difference> difference_in_shape(const FieldLayout& field, Column others) {
  const auto has_rank_of = [](const FieldLayout& one) {
    return
        [rank = one.sizes.size()](const FieldLayout* other) { return other->sizes.size() == rank; };
  };
  const bool same_rank = std::ranges::any_of(others, has_rank_of(field));
  std::erase_if(others, std::not_fn(has_rank_of(same_rank ? field : *others[0])));
  bool outside = !same_rank;
  std::vector<std::string> ranges;
  for (size_t dim = 0; dim < others[0]->sizes.size(); ++dim) {
    const auto [least, most] =
        std::ranges::minmax(others, {}, [&](const auto* other) { return other->sizes[dim]; });
    const int64_t low = least->sizes[dim];
    const int64_t high = most->sizes[dim];
    outside = outside || field.sizes[dim] < low || field.sizes[dim] > high;
    ranges.push_back(low == high ? fmt::to_string(low) : fmt::format("{} to {}", low, high));
  }
  if (!outside) return std::nullopt;
  if (same_rank && ranges.size() == 1) {
    return Difference{fmt::format("{} has length {}", field.name, field.sizes[0]),
                      "the others have " + ranges[0]};
  }
  return Difference{fmt::format("{} has shape [{}]", field.name, fmt::join(field.sizes, ", ")),
                    fmt::format("the others have [{}]", fmt::join(ranges, ", "))};
}

}  // namespace

std::string signature_of(const SampleLayout& sample) {
  std::string text;
  for (const auto& [name, type, sizes, is_text] : sample)
    text += fmt::format("{} {} {};", name, type, fmt::join(is_text ? Shape() : sizes, ","));
  return text;
}

std::vector<Difference> differences(const SampleLayout& sample,
                                    const std::vector<const SampleLayout*>& others) {
  if (others.empty()) return {};
  std::map<std::string, Column> columns;
  for (const auto* other : others) {
    for (const auto& field : *other) columns[field.name].push_back(&field);
  }
  std::vector<Difference> found;
  std::vector<Difference> in_texts;
  for (const auto& field : sample) {
    const auto column = columns.extract(field.name);
    if (!column) {
      found.push_back(
          {fmt::format("{} is {}", field.name, field.type), "the others have no such field"});
    } else if (auto type = difference_in_type(field, column.mapped())) {
      found.push_back(std::move(*type));
    } else if (auto shape = difference_in_shape(field, column.mapped())) {
      (field.is_text ? in_texts : found).push_back(std::move(*shape));
    }
  }
  for (const auto& [name, column] : columns) {
    if (column.size() == others.size())
      found.push_back({name + " is missing", "the others have it"});
  }
  return found.empty() ? in_texts : found;
}

int64_t total_size(const SampleLayout& sample) {
  int64_t total = 0;
  for (const auto& field : sample) total += element_count(field.sizes);
  return total;
}

std::vector<size_t> most_usual_first(const std::vector<SampleLayout>& samples) {
  std::vector<std::string> signatures;
  std::map<std::string, int64_t> counts;
  Shape sizes;
  for (const auto& sample : samples) {
    ++counts[signatures.emplace_back(signature_of(sample))];
    sizes.push_back(total_size(sample));
  }
  Shape sorted = sizes;
  std::ranges::sort(sorted);
  std::vector<size_t> places(samples.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, {}, [&](size_t place) {
    return std::pair(-counts[signatures[place]],
                     std::abs(sizes[place] - sorted[sorted.size() / 2]));
  });
  return places;
}

}  // namespace torchrepro::scanner
