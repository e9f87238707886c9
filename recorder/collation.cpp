#include "recorder/collation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "recorder/inserted_values.h"

namespace torchrepro::recorder {
namespace {

// These bound the cost for each batch.
constexpr int64_t kElementsCompared = 48;
constexpr int64_t kMostRowsToSearch = 256;
constexpr size_t kMostPaddingValues = 8;

bool same(double left, double right) {
  // A collate function may turn Python's floats into float32.
  return left == right || (std::isnan(left) && std::isnan(right)) ||
         (left != std::trunc(left) && static_cast<float>(left) == static_cast<float>(right));
}

// Spread evenly over the field, from its first element to its last.
std::vector<Shape> positions_to_compare(const Field& field) {
  const int64_t count = element_count(field.sizes);
  const int64_t taken = std::min(count, kElementsCompared);
  std::vector<Shape> positions;
  positions.reserve(taken);
  for (int64_t i = 0; i < taken; ++i) {
    positions.push_back(unravel(i * (count - 1) / std::max<int64_t>(taken - 1, 1), field.sizes));
  }
  return positions;
}

struct Excerpt {
  Shape sizes;
  std::vector<Shape> positions;
  std::vector<double> values;

  explicit Excerpt(const Field& field)
      : sizes(field.sizes), positions(positions_to_compare(field)) {
    for (const auto& position : positions) values.push_back(field.at(position));
  }
};

enum class Padding : uint8_t { kAfter, kBefore };

// If a row of the tensor is this sample, on which side of it any padding lies.
std::optional<Padding> row_holds(const Field& tensor, size_t dim, int64_t row,
                                 const Excerpt& sample) {
  Shape at(tensor.sizes.size());
  for (const bool padded_before : {false, true}) {
    bool equal = true;
    for (size_t i = 0; equal && i < sample.values.size(); ++i) {
      for (size_t inner = 0; inner < sample.sizes.size(); ++inner) {
        const size_t outer = inner < dim ? inner : inner + 1;
        const int64_t padding = tensor.sizes[outer] - sample.sizes[inner];
        if (padding < 0) return std::nullopt;
        at[outer] = sample.positions[i][inner] + (padded_before ? padding : 0);
      }
      at[dim] = row;
      equal = same(sample.values[i], tensor.at(at));
    }
    if (equal) return padded_before ? Padding::kBefore : Padding::kAfter;
  }
  return std::nullopt;
}

struct Match {
  Rows rows;
  bool tells_samples_apart = false;
  size_t column = 0;  // The field of the samples that the tensor holds.
};

std::optional<Match> match_along(const Field& tensor, size_t dim,
                                 const std::vector<Excerpt>& samples) {
  const int64_t count = std::ssize(samples);
  Match match{{static_cast<int>(dim), Shape(count)}};
  auto& order = match.rows.order;
  std::iota(order.begin(), order.end(), 0);
  const auto in_place = [&](int64_t row) {
    return row_holds(tensor, dim, row, samples[row]).has_value();
  };
  if (std::ranges::all_of(order, in_place)) {
    std::set<std::pair<Shape, std::vector<double>>> distinct;
    for (const auto& sample : samples) distinct.emplace(sample.sizes, sample.values);
    match.tells_samples_apart = std::ssize(distinct) == count;
    return match;
  }
  if (count > kMostRowsToSearch) return std::nullopt;
  // A short sample may be the start of a longer one, so a row goes to the longest that it holds.
  for (int64_t row = 0; row < count; ++row) {
    int64_t longest = -1;
    for (int64_t sample = 0; sample < count; ++sample) {
      const int64_t length = element_count(samples[sample].sizes);
      if (length < longest || !row_holds(tensor, dim, row, samples[sample])) continue;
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

std::optional<Match> match(const Field& tensor, const std::vector<std::vector<Excerpt>>& columns) {
  std::optional<Match> best;
  for (size_t column = 0; column < columns.size(); ++column) {
    const auto& samples = columns[column];
    const auto fits = [&](const Excerpt& sample) {
      return sample.sizes.size() + 1 == tensor.sizes.size();
    };
    if (!std::ranges::all_of(samples, fits)) continue;
    std::vector<Match> found;
    for (size_t dim = 0; dim < tensor.sizes.size(); ++dim) {
      if (tensor.sizes[dim] != std::ssize(samples)) continue;
      if (auto along = match_along(tensor, dim, samples)) found.push_back(std::move(*along));
    }
    if (found.size() == 1 && (!best || found[0].tells_samples_apart)) {
      best = found[0];
      best->column = column;
    }
  }
  return best;
}

std::vector<Column> columns_of(const std::vector<std::vector<Field>>& samples) {
  std::vector<Column> columns(samples.front().size());
  for (const auto& fields : samples) {
    if (fields.size() != columns.size()) return {};
    for (size_t i = 0; i < fields.size(); ++i) columns[i].push_back(&fields[i]);
  }
  return columns;
}

// Whether samples of different lengths, joined end to end, are by chance as long as the batch.
bool may_be_joined(const Column& column) {
  const auto length = [](const Field* field) { return field->sizes.empty() ? 1 : field->sizes[0]; };
  int64_t total = 0;
  for (const Field* field : column) total += length(field);
  return total == std::ssize(column) &&
         std::ranges::any_of(column, [&](const Field* field) { return length(field) != 1; });
}

std::optional<Rows> passed_on(const Field& tensor, const std::vector<std::vector<Field>>& samples) {
  Rows rows;
  for (int64_t sample = 0; sample < std::ssize(samples); ++sample) {
    if (std::ranges::count(samples[sample], tensor.identity, &Field::identity) > 0) {
      rows.order.push_back(sample);
    }
  }
  return tensor.identity != nullptr && rows.order.size() == 1 ? std::optional(rows) : std::nullopt;
}

// For a tensor that was computed, such as a mask: takes the row order from the batch's other
// tensors that could be matched to samples.
Rows rows_like_siblings(const Field& tensor, const std::vector<Field>& batch,
                        const std::vector<std::optional<Match>>& matches, int64_t count) {
  std::optional<Rows> rows;
  std::set<int> dims;
  for (size_t i = 0; i < batch.size(); ++i) {
    const auto& sibling = matches[i];
    if (!sibling || !sibling->tells_samples_apart) continue;
    if (rows && rows->order != sibling->rows.order) return {};
    rows = sibling->rows;
    if (batch[i].sizes == tensor.sizes) dims.insert(rows->dim);
  }
  if (!rows) return {};
  if (std::ranges::count(tensor.sizes, count) == 1) {
    dims = {static_cast<int>(std::ranges::find(tensor.sizes, count) - tensor.sizes.begin())};
  }
  return dims.size() == 1 ? Rows{*dims.begin(), rows->order} : Rows{};
}

// Equal samples make a tensor's order ambiguous. The other tensors' order is used then, but only if
// the rows agree with it: a collate function may have reordered this tensor alone.
Rows settle_order(const Field& tensor, const Rows& own, const Rows& of_siblings,
                  const std::vector<Excerpt>& samples) {
  if (of_siblings.order.empty()) return own;
  for (int64_t row = 0; row < std::ssize(samples); ++row) {
    if (!row_holds(tensor, own.dim, row, samples[of_siblings.order[row]])) return own;
  }
  return {own.dim, of_siblings.order};
}

// Reads the outer corner of each row that is larger than its sample. Only a sample that is smaller
// than another shows padding there: what the largest has too may be an end token.
CollatorValues values_beyond_samples(const Field& tensor, const Rows& rows,
                                     const std::vector<Excerpt>& samples) {
  CollatorValues found;
  const int64_t row_size = element_count(tensor.sizes) / std::ssize(samples);
  int64_t largest = 0;
  for (const auto& sample : samples) largest = std::max(largest, element_count(sample.sizes));
  for (int64_t row = 0; row < std::ssize(samples); ++row) {
    if (rows.order[row] == Rows::kUnknown) continue;
    const Excerpt& sample = samples[rows.order[row]];
    if (element_count(sample.sizes) == row_size) continue;
    const bool before = row_holds(tensor, rows.dim, row, sample) == Padding::kBefore;
    Shape corner = unravel(before ? 0 : element_count(tensor.sizes) - 1, tensor.sizes);
    corner[rows.dim] = row;
    const double value = tensor.at(corner);
    const auto is_value = [&](double known) { return same(known, value); };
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
  std::vector<std::vector<Excerpt>> excerpts;
  for (const auto& column : columns) {
    auto& excerpt = excerpts.emplace_back();
    for (const Field* field : column) excerpt.emplace_back(*field);
  }
  std::vector<std::optional<Match>> matches;
  matches.reserve(batch.size());
  for (const auto& tensor : batch) matches.push_back(match(tensor, excerpts));

  const bool joined = std::ranges::any_of(columns, may_be_joined);
  InsertedValueSearch search;
  std::vector<Rows> answers;
  for (size_t i = 0; i < batch.size(); ++i) {
    const Field& tensor = batch[i];
    if (const auto whole = passed_on(tensor, samples)) {
      answers.push_back(*whole);
      continue;
    }
    const auto& own = matches[i];
    Rows rows;
    if (own && own->tells_samples_apart) {
      rows = own->rows;
    } else if (samples.size() == 1) {
      rows = {-1, {0}};
    } else {
      if (!joined) rows = rows_like_siblings(tensor, batch, matches, std::ssize(samples));
      if (own) rows = settle_order(tensor, own->rows, rows, excerpts[own->column]);
    }
    if (own) {
      rows.collator = values_beyond_samples(tensor, rows, excerpts[own->column]);
      search.check_copy(tensor, columns[own->column], rows);
    } else if (!rows.order.empty()) {
      search.check_computed(tensor, columns, rows);
    }
    answers.push_back(std::move(rows));
  }
  return answers;
}

}  // namespace torchrepro::recorder
