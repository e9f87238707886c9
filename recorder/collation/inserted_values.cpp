#include "recorder/collation/inserted_values.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace torchrepro::recorder {
namespace {

constexpr size_t kMostSpecialValues = 8;
constexpr int64_t kElementsForShift = 8;
constexpr int64_t kComparisonsPerElement = 32;

// The values in one field of one sample. A row mostly keeps the order of its sample's values, so
// each search starts where the last search ended.
struct SampleValues {
  std::vector<double> values;
  std::vector<double> absent;
  size_t next = 0;
  double last_asked = NAN;

  bool holds(double value, int64_t& comparisons_left) {
    if (std::ranges::count(absent, value) > 0) return false;
    for (size_t tried = 0; tried < values.size(); ++tried, --comparisons_left) {
      if (next == values.size()) next = 0;
      if (values[next++] == value) return true;
    }
    absent.push_back(value);
    return false;
  }
};

template <typename Visit>
void for_each_element(const Field& field, const Visit& visit) {
  Shape position(field.sizes.size());
  for (int64_t left = element_count(field.sizes); left > 0; --left) {
    visit(position, field.at(position));
    for (size_t dim = position.size(); dim-- > 0;) {
      if (++position[dim] < field.sizes[dim]) break;
      position[dim] = 0;
    }
  }
}

// A few new values are special tokens. Many new values show that the collate function mapped the
// samples' values, which cannot be checked.
void add_inserted(const std::set<double>& values, CollatorValues& collator) {
  if (values.size() > kMostSpecialValues) {
    collator.computed = true;
    return;
  }
  for (const double value : values) {
    if (std::ranges::count(collator.padding, value) +
            std::ranges::count(collator.inserted, value) ==
        0)
      collator.inserted.push_back(value);
  }
}

// Returns whether each row starts with its sample's numbers plus one constant, as in `labels - 1`.
bool is_shifted(const Field& tensor, const Column& column, const Rows& rows) {
  if (rows.dim < 0) return false;
  std::set<double> shifts;
  for (int64_t row = 0; row < std::ssize(column) && shifts.size() < 2; ++row) {
    const Field& field = *column[rows.order[row]];
    if (!field.discrete || field.sizes.size() + 1 != tensor.sizes.size()) return false;
    for (int64_t i = 0; i < std::min(element_count(field.sizes), kElementsForShift); ++i) {
      Shape position = unravel(i, field.sizes);
      const double own = field.at(position);
      position.insert(position.begin() + rows.dim, row);
      if (!std::ranges::equal(position, tensor.sizes, std::less<>())) break;
      shifts.insert(tensor.at(position) - own);
    }
  }
  return shifts.size() == 1 && !shifts.contains(0);
}

}  // namespace

std::optional<InsertedValueSearch::Comparison> InsertedValueSearch::compare(const Field& tensor,
                                                                            const Column& column,
                                                                            const Rows& rows) {
  int64_t cost = element_count(tensor.sizes);
  for (const Field* field : column) cost += element_count(field->sizes);
  if (!tensor.discrete || !column.front()->discrete || cost > elements_left_) return std::nullopt;
  elements_left_ -= cost;

  std::vector<SampleValues> samples(column.size());
  for (size_t i = 0; i < column.size(); ++i) {
    samples[i].values.reserve(element_count(column[i]->sizes));
    for_each_element(*column[i],
                     [&](const Shape&, double value) { samples[i].values.push_back(value); });
  }
  // Equal neighbours count as one run, so that long padding weighs no more than a single token.
  int64_t own_runs = 0;
  std::map<double, int64_t> foreign_runs;
  int64_t comparisons_left = kComparisonsPerElement * cost;
  for_each_element(tensor, [&](const Shape& position, double value) {
    const int64_t index = rows.order[rows.dim < 0 ? 0 : position[rows.dim]];
    if (index == Rows::kUnknown || comparisons_left < 0 || foreign_runs.size() > kMostSpecialValues)
      return;
    SampleValues& sample = samples[index];
    if (std::exchange(sample.last_asked, value) == value) return;
    ++(sample.holds(value, comparisons_left) ? own_runs : foreign_runs[value]);
  });
  if (comparisons_left < 0) return std::nullopt;

  Comparison found;
  int64_t balance = own_runs;
  for (const auto& [value, runs] : foreign_runs) {
    found.not_in_own_sample.insert(value);
    const double wanted = value;
    const auto has_it = [&](const SampleValues& one) {
      return std::ranges::count(one.values, wanted) > 0;
    };
    balance += std::ranges::any_of(samples, has_it) ? runs : -runs;
  }
  found.mostly_from_samples = balance >= 0;
  return found;
}

void InsertedValueSearch::check_copy(const Field& tensor, const Column& column, Rows& rows) {
  if (const auto found = compare(tensor, column, rows))
    add_inserted(found->not_in_own_sample, rows.collator);
}

void InsertedValueSearch::check_computed(const Field& tensor, const std::vector<Column>& columns,
                                         Rows& rows) {
  rows.collator.computed = true;
  if (!tensor.discrete || std::ssize(columns) > columns_left_) return;
  columns_left_ -= std::ssize(columns);
  std::optional<std::set<double>> fewest;
  for (const auto& column : columns) {
    if (column.size() > 1 && is_shifted(tensor, column, rows)) return;
    // Sequences do not come from single numbers, nor single numbers from sequences.
    const bool one_per_row = element_count(tensor.sizes) == std::ssize(column);
    if (one_per_row != (element_count(column.front()->sizes) == 1)) continue;
    auto found = compare(tensor, column, rows);
    if (found && found->mostly_from_samples &&
        (!fewest || found->not_in_own_sample.size() < fewest->size())) {
      fewest = std::move(found->not_in_own_sample);
    }
  }
  rows.collator.computed = !fewest;
  if (fewest) add_inserted(*fewest, rows.collator);
}

}  // namespace torchrepro::recorder
