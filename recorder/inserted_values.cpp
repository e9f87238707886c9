#include "recorder/inserted_values.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <cmath>

namespace torchrepro::recorder {
namespace {

constexpr size_t kMostValues = 16;

template <typename Visit>
void for_each_element(const Field& field, const Visit& visit) {
  Shape position(field.sizes.size());
  for (int64_t left = element_count(field.sizes); left > 0; --left) {
    visit(position, field.at(position));
    for (size_t dim = position.size(); dim-- > 0 && ++position[dim] == field.sizes[dim];)
      position[dim] = 0;
  }
}

// If there are too many values, it keeps the smallest and the largest, which are those that can
// break a bound.
void set_inserted(const std::set<double>& values, CollatorValues& collator) {
  auto& inserted = collator.inserted;
  std::ranges::copy_if(values, std::back_inserter(inserted), [&](double value) {
    return std::ranges::count(collator.padding, value) == 0;
  });
  if (inserted.size() <= kMostValues) return;
  inserted.erase(inserted.begin() + kMostValues / 2, inserted.end() - kMostValues / 2);
  collator.computed = true;
}

// Whether each row is its sample's one number plus a constant, as in `labels - 1`.
bool is_shifted(const Field& tensor, const Column& column, const Rows& rows) {
  if (tensor.sizes != Shape{std::ssize(column)}) return false;
  std::set<double> shifts;
  for (int64_t row = 0; row < std::ssize(column); ++row) {
    const Field& field = *column[rows.order[row]];
    if (!field.sizes.empty() || !field.discrete) return false;
    shifts.insert(tensor.at({row}) - field.at({}));
  }
  return shifts.size() == 1;
}

// Padding and special tokens lie at the ends of rows.
std::set<double> values_at_row_ends(const Field& tensor, const Rows& rows) {
  std::set<double> values;
  const int64_t count = element_count(tensor.sizes);
  if (count <= std::ssize(rows.order)) return values;
  for (const int64_t index : {int64_t{0}, count - 1}) {
    Shape corner = unravel(index, tensor.sizes);
    for (int64_t row = 0; row < std::ssize(rows.order); ++row) {
      if (rows.dim >= 0) corner[rows.dim] = row;
      values.insert(tensor.at(corner));
    }
  }
  return values;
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
    set_inserted(found->not_in_own_sample, rows.collator);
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
  set_inserted(fewest ? *fewest : values_at_row_ends(tensor, rows), rows.collator);
}

}  // namespace torchrepro::recorder
