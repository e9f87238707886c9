#pragma once

#include <optional>
#include <set>

#include "recorder/collation/collation.h"

namespace torchrepro::recorder {

// Finds the integers that a collate function put into a batch, and that the sample of their row did
// not hold. find_rows makes one search for each batch, in the process that collates. A search reads
// a bounded number of elements, and leaves the remaining tensors unchecked.
class InsertedValueSearch {
 public:
  // Checks a tensor whose rows were found to hold this field of their samples.
  void check_copy(const Field& tensor, const Column& column, Rows& rows);

  // Checks a tensor that holds no field unchanged, and whose rows are known from the other tensors.
  void check_computed(const Field& tensor, const std::vector<Column>& columns, Rows& rows);

 private:
  struct Comparison {
    std::set<double> not_in_own_sample;
    bool mostly_from_samples = false;  // At least half of the tensor's values are in some sample.
  };

  // Returns nullopt if the values are not integers, or if there are too many to read.
  std::optional<Comparison> compare(const Field& tensor, const Column& column, const Rows& rows);

  int64_t elements_left_ = 1 << 15;
  int64_t columns_left_ = 1 << 10;
};

}  // namespace torchrepro::recorder
