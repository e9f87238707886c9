#pragma once

#include "recorder/collation/collation.h"

// Finds which field of which sample lies in each row of a batch's tensors. find_rows calls it in
// the process that collates. Its time and memory grow no faster than the batch does.
namespace torchrepro::recorder {

// Compares two values, allowing for a collate function that turns Python's floats into float32.
bool same_value(double left, double right);

enum class Padding : uint8_t { kAfter, kBefore };

// Compares samples with the rows of a tensor, on a few elements of each.
class RowComparer {
 public:
  // Nearly every compared element is a cache miss. So a quick comparer reads only four elements of
  // each row, apart from the first few dozen rows.
  enum class Effort : uint8_t { kQuick, kThorough };

  RowComparer(int64_t rows, Effort effort);

  // Returns on which side the row is padded if the row holds this sample, and otherwise nullopt.
  std::optional<Padding> row_holds(const Field& tensor, size_t dim, int64_t row,
                                   const Field& sample);

  // Returns whether each row holds the sample that `order` names.
  bool rows_hold(const Field& tensor, size_t dim, const Column& column, const Shape& order);

  // Returns whether all samples differ from each other in their sizes or in the compared elements.
  bool are_distinct(const Column& column);

  // Returns how many rows have been compared so far.
  [[nodiscard]] int64_t tries() const { return tries_; }

 private:
  template <typename Holds>
  bool all_compared(const Field& field, int64_t elements, const Holds& holds);

  int64_t elements_;  // How many elements are compared in each row after the first rows.
  int64_t tries_ = 0;
  Shape in_sample_;
  Shape in_tensor_;
};

struct Match {
  Rows rows;
  bool tells_samples_apart = false;
  size_t column = 0;  // The field of the samples that the tensor holds.
};

// Returns the match, if any, for each tensor of a batch of `count` samples.
std::vector<std::optional<Match>> match_columns(const std::vector<Field>& batch,
                                                const std::vector<Column>& columns, int64_t count);

}  // namespace torchrepro::recorder
