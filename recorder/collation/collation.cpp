#include "recorder/collation/collation.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "recorder/collation/inserted_values.h"
#include "recorder/collation/row_matching.h"

namespace torchrepro::recorder {
namespace {

constexpr size_t kMostPaddingValues = 8;

std::vector<Column> columns_of(const std::vector<std::vector<Field>>& samples) {
  std::vector<Column> columns(samples.front().size());
  for (auto& column : columns) column.reserve(samples.size());
  for (const auto& fields : samples) {
    if (fields.size() != columns.size()) return {};
    for (size_t i = 0; i < fields.size(); ++i) columns[i].push_back(&fields[i]);
  }
  return columns;
}

// Returns whether samples of different lengths, joined end to end, are by chance as long as the
// batch.
bool may_be_joined(const Column& column) {
  const auto length = [](const Field* field) { return field->sizes.empty() ? 1 : field->sizes[0]; };
  int64_t total = 0;
  for (const Field* field : column) total += length(field);
  return total == std::ssize(column) &&
         std::ranges::any_of(column, [&](const Field* field) { return length(field) != 1; });
}

// Maps the identity of each tensor that was passed on unchanged to the one sample that it came
// from.
std::unordered_map<const void*, int64_t> find_passed_on(
    const std::vector<std::vector<Field>>& samples, const std::vector<Field>& batch) {
  std::unordered_set<const void*> wanted;
  for (const auto& tensor : batch) wanted.insert(tensor.identity);
  std::unordered_map<const void*, int64_t> owners;
  for (int64_t sample = 0; sample < std::ssize(samples); ++sample) {
    for (const auto& field : samples[sample]) {
      if (field.identity == nullptr || !wanted.contains(field.identity)) continue;
      auto& owner = owners.try_emplace(field.identity, sample).first->second;
      if (owner != sample) owner = Rows::kUnknown;
    }
  }
  std::erase_if(owners, [](const auto& entry) { return entry.second == Rows::kUnknown; });
  return owners;
}

// Infers the rows of an unmatched tensor, such as a mask, from the tensors that were matched.
class Siblings {
 public:
  Siblings(const std::vector<Field>& batch, const std::vector<std::optional<Match>>& matches) {
    for (size_t i = 0; i < batch.size(); ++i) {
      const auto& sibling = matches[i];
      if (!sibling || !sibling->tells_samples_apart) continue;
      agree_ &= order_.empty() || order_ == sibling->rows.order;
      order_ = sibling->rows.order;
      dims_[batch[i].sizes].insert(sibling->rows.dim);
    }
  }

  [[nodiscard]] Rows rows_of(const Field& tensor) const {
    if (!agree_ || order_.empty()) return {};
    const auto& sizes = tensor.sizes;
    if (std::ranges::count(sizes, std::ssize(order_)) == 1)
      return {static_cast<int>(std::ranges::find(sizes, std::ssize(order_)) - sizes.begin()),
              order_};
    const auto dims = dims_.find(sizes);
    return dims != dims_.end() && dims->second.size() == 1 ? Rows{*dims->second.begin(), order_}
                                                           : Rows{};
  }

 private:
  bool agree_ = true;
  Shape order_;
  std::map<Shape, std::set<int>> dims_;  // The sample dimensions that were found for each shape.
};

// Chooses the order of a tensor whose samples are equal, and whose order is therefore ambiguous.
// The other tensors' order is used only if this tensor's rows agree with it, because a collate
// function may have reordered this tensor alone.
Rows settle_order(const Field& tensor, const Rows& own, const Rows& of_siblings,
                  const Column& samples, RowComparer& comparer) {
  const bool agrees = !of_siblings.order.empty() && of_siblings.order != own.order &&
                      comparer.rows_hold(tensor, own.dim, samples, of_siblings.order);
  return agrees ? Rows{own.dim, of_siblings.order} : own;
}

// Reads the outer corner of each row that is larger than its sample. The value counts as padding
// only if a larger sample exists: a value that the largest sample's row has too may be an end
// token.
CollatorValues values_beyond_samples(const Field& tensor, const Rows& rows, const Column& samples,
                                     RowComparer& comparer) {
  CollatorValues found;
  const int64_t row_size = element_count(tensor.sizes) / std::ssize(samples);
  int64_t largest = 0;
  for (const Field* sample : samples) largest = std::max(largest, element_count(sample->sizes));
  for (int64_t row = 0; row < std::ssize(samples); ++row) {
    if (rows.order[row] == Rows::kUnknown) continue;
    const Field& sample = *samples[rows.order[row]];
    if (element_count(sample.sizes) == row_size) continue;
    const bool before = comparer.row_holds(tensor, rows.dim, row, sample) == Padding::kBefore;
    Shape corner = unravel(before ? 0 : element_count(tensor.sizes) - 1, tensor.sizes);
    corner[rows.dim] = row;
    const double value = tensor.at(corner);
    const auto is_value = [&](double known) { return same_value(known, value); };
    auto& values = element_count(sample.sizes) < largest ? found.padding : found.inserted;
    if (values.size() < kMostPaddingValues && std::ranges::none_of(values, is_value))
      values.push_back(value);
  }
  return found;
}

}  // namespace

std::vector<Rows> find_rows(const std::vector<std::vector<Field>>& samples,
                            const std::vector<Field>& batch) {
  if (samples.empty()) return std::vector<Rows>(batch.size());
  const auto columns = columns_of(samples);
  RowComparer comparer(std::ssize(samples), RowComparer::Effort::kThorough);
  RowComparer quick_comparer(std::ssize(samples), RowComparer::Effort::kQuick);
  const auto matches = match_columns(batch, columns, std::ssize(samples));
  const Siblings siblings(batch, matches);
  const auto passed_on = find_passed_on(samples, batch);

  const bool joined = std::ranges::any_of(columns, may_be_joined);
  InsertedValueSearch search;
  std::vector<Rows> results;
  for (size_t i = 0; i < batch.size(); ++i) {
    const Field& tensor = batch[i];
    if (const auto whole = passed_on.find(tensor.identity); whole != passed_on.end()) {
      results.push_back({-1, {whole->second}});
      continue;
    }
    const auto& own = matches[i];
    Rows rows;
    if (own && own->tells_samples_apart) {
      rows = own->rows;
    } else if (samples.size() == 1) {
      rows = {-1, {0}};
    } else {
      if (!joined) rows = siblings.rows_of(tensor);
      if (own) rows = settle_order(tensor, own->rows, rows, columns[own->column], comparer);
    }
    if (own) {
      rows.collator = values_beyond_samples(tensor, rows, columns[own->column], quick_comparer);
      search.check_copy(tensor, columns[own->column], rows);
    } else if (!rows.order.empty()) {
      search.check_computed(tensor, columns, rows);
    }
    results.push_back(std::move(rows));
  }
  return results;
}

}  // namespace torchrepro::recorder
