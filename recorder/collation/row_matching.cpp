#include "recorder/collation/row_matching.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace torchrepro::recorder {
namespace {

// These limits keep the cost from growing faster than the batch does.
constexpr int64_t kLeastElementsOfRow = 4;
constexpr int64_t kMostElementsOfRow = 49;  // Evenly spread, these include the four above.
constexpr int64_t kFirstRows = 64;
constexpr int64_t kElementsOfColumn = 1 << 20;
constexpr int64_t kMostRowsToSearch = 256;
constexpr size_t kFewColumns = 16;  // Up to this many, each tensor is compared with every column.
constexpr int64_t kLeastTries = 1 << 16;
constexpr int64_t kTriesPerField = 8;

// Finds the field of the samples that each tensor holds, and the order of its rows.
class Matcher {
 public:
  Matcher(const std::vector<Column>& columns, int64_t count)
      : columns_(columns),
        quick_comparer_(count, RowComparer::Effort::kQuick),
        comparer_(count, RowComparer::Effort::kThorough),
        in_place_(count),
        most_tries_(kLeastTries + kTriesPerField * count * std::ssize(columns)) {
    std::iota(in_place_.begin(), in_place_.end(), 0);
    for (const auto& column : columns) {
      const auto has_other_rank = [&](const Field* field) {
        return field->sizes.size() != column[0]->sizes.size();
      };
      tensor_ranks_.push_back(
          std::ranges::any_of(column, has_other_rank) ? 0 : column[0]->sizes.size() + 1);
    }
  }

  std::optional<Match> match(const Field& tensor) {
    if (columns_.size() > kFewColumns) return match_among_many(tensor);
    std::optional<Match> best;
    for (size_t column = 0; column < columns_.size(); ++column) {
      auto found = match_column(tensor, column, /*searches=*/true);
      if (found && (!best || found->tells_samples_apart)) best = std::move(found);
    }
    return best;
  }

 private:
  // Tries the next column and the last order first. A batch mostly keeps the order of its samples'
  // fields, and has one order of rows for all fields.
  std::optional<Match> match_among_many(const Field& tensor) {
    for (const bool searches : {false, true}) {
      for (size_t offset = 0; offset < columns_.size(); ++offset) {
        if ((offset > 0 || searches) && quick_comparer_.tries() + comparer_.tries() > most_tries_)
          return std::nullopt;
        auto found = match_column(tensor, (next_column_ + offset) % columns_.size(), searches);
        if (!found) continue;
        next_column_ = found->column + 1;
        if (searches && found->tells_samples_apart) last_order_ = found->rows.order;
        return found;
      }
    }
    return std::nullopt;
  }

  std::optional<Match> match_column(const Field& tensor, size_t column, bool searches) {
    if (tensor_ranks_[column] != tensor.sizes.size()) return std::nullopt;
    std::optional<Match> found;
    for (size_t dim = 0; dim < tensor.sizes.size(); ++dim) {
      if (tensor.sizes[dim] != std::ssize(in_place_)) continue;
      auto along = match_along(tensor, dim, columns_[column], searches);
      if (!along) continue;
      if (found) return std::nullopt;
      along->column = column;
      found = std::move(along);
    }
    return found;
  }

  std::optional<Match> match_along(const Field& tensor, size_t dim, const Column& samples,
                                   bool searches) {
    for (const Shape* order : {&in_place_, &last_order_}) {
      if (order->empty()) continue;
      // A few elements prove the order if they tell all samples apart.
      if (std::ssize(samples) > kFirstRows) {
        if (!quick_comparer_.rows_hold(tensor, dim, samples, *order)) continue;
        if (quick_comparer_.are_distinct(samples))
          return Match{{static_cast<int>(dim), *order}, true};
      }
      if (comparer_.rows_hold(tensor, dim, samples, *order))
        return Match{{static_cast<int>(dim), *order}, comparer_.are_distinct(samples)};
    }
    return searches && std::ssize(samples) <= kMostRowsToSearch ? search_rows(tensor, dim, samples)
                                                                : std::nullopt;
  }

  // A short sample may be the start of a longer one, so a row is matched to the longest sample that
  // it holds.
  std::optional<Match> search_rows(const Field& tensor, size_t dim, const Column& samples) {
    const int64_t count = std::ssize(samples);
    Match match{{static_cast<int>(dim), Shape(count)}};
    auto& order = match.rows.order;
    for (int64_t row = 0; row < count; ++row) {
      int64_t longest = -1;
      for (int64_t sample = 0; sample < count; ++sample) {
        const int64_t length = element_count(samples[sample]->sizes);
        if (length < longest || !comparer_.row_holds(tensor, dim, row, *samples[sample])) continue;
        order[row] = length > longest ? sample : Rows::kUnknown;
        longest = length;
      }
      if (longest < 0) return std::nullopt;
    }
    for (const int64_t sample : order) {
      if (sample != Rows::kUnknown && std::ranges::count(order, sample) > 1) return std::nullopt;
    }
    match.tells_samples_apart = std::ranges::count(order, Rows::kUnknown) == 0;
    return match;
  }

  const std::vector<Column>& columns_;
  RowComparer quick_comparer_;
  RowComparer comparer_;
  // The number of dimensions of a tensor that could hold each column, or 0 if none can.
  std::vector<size_t> tensor_ranks_;
  Shape in_place_;
  Shape last_order_;
  size_t next_column_ = 0;
  int64_t most_tries_;
};

}  // namespace

bool same_value(double left, double right) {
  return left == right || (std::isnan(left) && std::isnan(right)) ||
         (left != std::trunc(left) && static_cast<float>(left) == static_cast<float>(right));
}

RowComparer::RowComparer(int64_t rows, Effort effort)
    : elements_(
          effort == Effort::kQuick && rows > kFirstRows
              ? kLeastElementsOfRow
              : std::clamp(kElementsOfColumn / rows, kLeastElementsOfRow, kMostElementsOfRow)) {}

// Returns whether `holds` is true at each of a few positions, which are spread evenly from the
// field's first element to its last.
template <typename Holds>
bool RowComparer::all_compared(const Field& field, int64_t elements, const Holds& holds) {
  const int64_t count = element_count(field.sizes);
  const int64_t taken = std::min(count, elements);
  in_sample_.resize(field.sizes.size());
  for (int64_t i = 0; i < taken; ++i) {
    int64_t index = i == 0 ? 0 : i * (count - 1) / (taken - 1);
    for (size_t dim = in_sample_.size(); dim-- > 0; index /= field.sizes[dim])
      in_sample_[dim] = index % field.sizes[dim];
    if (!holds(in_sample_)) return false;
  }
  return true;
}

std::optional<Padding> RowComparer::row_holds(const Field& tensor, size_t dim, int64_t row,
                                              const Field& sample) {
  ++tries_;
  in_tensor_.resize(tensor.sizes.size());
  in_tensor_[dim] = row;
  const int64_t elements = row < kFirstRows ? kMostElementsOfRow : elements_;
  for (const bool padded_before : {false, true}) {
    bool is_padded = false;
    const bool equal = all_compared(sample, elements, [&](const Shape& position) {
      for (size_t inner = 0; inner < position.size(); ++inner) {
        const size_t outer = inner < dim ? inner : inner + 1;
        const int64_t padding = tensor.sizes[outer] - sample.sizes[inner];
        if (padding < 0) return false;
        is_padded |= padding > 0;
        in_tensor_[outer] = position[inner] + (padded_before ? padding : 0);
      }
      return same_value(sample.at(position), tensor.at(in_tensor_));
    });
    if (equal) return padded_before ? Padding::kBefore : Padding::kAfter;
    if (!is_padded) break;
  }
  return std::nullopt;
}

bool RowComparer::rows_hold(const Field& tensor, size_t dim, const Column& column,
                            const Shape& order) {
  for (int64_t row = 0; row < std::ssize(column); ++row) {
    if (!row_holds(tensor, dim, row, *column[order[row]])) return false;
  }
  return true;
}

bool RowComparer::are_distinct(const Column& column) {
  std::vector<uint64_t> hashes;
  hashes.reserve(column.size());
  std::vector<double> numbers;
  for (const Field* sample : column) {
    numbers.assign(sample->sizes.begin(), sample->sizes.end());
    all_compared(*sample, elements_, [&](const Shape& position) {
      numbers.push_back(sample->at(position) + 0.0);  // Adding 0.0 turns a negative zero positive.
      return true;
    });
    hashes.push_back(XXH3_64bits(numbers.data(), numbers.size() * sizeof(double)));
  }
  std::ranges::sort(hashes);
  return std::ranges::adjacent_find(hashes) == hashes.end();
}

std::vector<std::optional<Match>> match_columns(const std::vector<Field>& batch,
                                                const std::vector<Column>& columns, int64_t count) {
  Matcher matcher(columns, count);
  std::vector<std::optional<Match>> matches;
  matches.reserve(batch.size());
  for (const auto& tensor : batch) matches.push_back(matcher.match(tensor));
  return matches;
}

}  // namespace torchrepro::recorder
