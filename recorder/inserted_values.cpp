#include "recorder/inserted_values.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <cmath>

namespace torchrepro::recorder {
namespace {

constexpr size_t kMostSpecialValues = 8;
constexpr int64_t kElementsForShift = 8;

template <typename Visit>
void for_each_element(const Field& field, const Visit& visit) {
  Shape position(field.sizes.size());
  for (int64_t left = element_count(field.sizes); left > 0; --left) {
    visit(position, field.at(position));
    for (size_t dim = position.size(); dim-- > 0 && ++position[dim] == field.sizes[dim];)
      position[dim] = 0;
  }
}

// A few are special tokens. Many show a mapping from the samples' values, which cannot be checked.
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

// Whether each row starts with its sample's numbers plus one constant, as in `labels - 1`.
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

  std::vector<ska::flat_hash_set<double>> in_sample(column.size());
  for (size_t i = 0; i < column.size(); ++i) {
    in_sample[i].reserve(element_count(column[i]->sizes));
    for_each_element(*column[i], [&](const Shape&, double value) { in_sample[i].insert(value); });
  }
  Comparison found;
  ska::flat_hash_set<double> in_tensor;
  for_each_element(tensor, [&](const Shape& position, double value) {
    in_tensor.insert(value);
    const int64_t sample = rows.order[rows.dim < 0 ? 0 : position[rows.dim]];
    if (sample != Rows::kUnknown && in_sample[sample].count(value) == 0)
      found.not_in_own_sample.insert(value);
  });
  if (2 * found.not_in_own_sample.size() <= in_tensor.size()) {
    found.mostly_from_samples = true;
    return found;
  }
  const size_t distinct = in_tensor.size();
  for (const auto& values : in_sample) {
    for (const double value : values) in_tensor.erase(value);
  }
  found.mostly_from_samples = 2 * in_tensor.size() <= distinct;
  return found;
}

void InsertedValueSearch::check_copy(const Field& tensor, const Column& column, Rows& rows) {
  if (const auto found = compare(tensor, column, rows))
    add_inserted(found->not_in_own_sample, rows.collator);
}

void InsertedValueSearch::check_computed(const Field& tensor, const std::vector<Column>& columns,
                                         Rows& rows) {
  rows.collator.computed = true;
  if (!tensor.discrete) return;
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
