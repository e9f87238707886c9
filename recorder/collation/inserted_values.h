#pragma once

#include <optional>
#include <set>

#include "recorder/collation/collation.h"

namespace torchrepro::recorder {

// Finds the integers that a collate function put into a batch, and that the sample of their row did
// not hold. find_rows makes one for each batch, in the process that collates. It reads a bounded
// number of elements, and leaves the tensors beyond that unchecked.
class InsertedValueSearch {
 public:
  // For a tensor whose rows were found to hold this field of their samples.
  void check_copy(const Field& tensor, const Column& column, Rows& rows);

  // For one that holds no field as it was, and whose rows are known from the other tensors.
  void check_computed(const Field& tensor, const std::vector<Column>& columns, Rows& rows);

 private:
  struct Comparison {
    std::set<double> not_in_own_sample;
    bool mostly_from_samples = false;  // Half of its values, or more, are in some sample.
  };

  // Nothing if the values are not integers, or if there are too many to read.
  std::optional<Comparison> compare(const Field& tensor, const Column& column, const Rows& rows);

  int64_t elements_left_ = 1 << 15;
  int64_t columns_left_ = 1 << 10;
};

}  // namespace torchrepro::recorder
