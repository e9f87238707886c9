#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/trace.h"

// Works out what a custom collate function did with its samples, from what went in and what came
// out. The function may have stacked the samples along any dimension, padded them, sorted them or
// joined them end to end. python/native/batches.cpp calls find_rows for each batch, in the process
// that collates.
namespace torchrepro::recorder {

// The numbers in one field of a sample, or in one tensor of a batch.
struct Field {
  Shape sizes;
  std::function<double(const Shape& position)> at;
  // Equal in a sample and a batch if the field was passed on unchanged.
  const void* identity = nullptr;
  bool discrete = false;  // The field holds integers.
};

// The same field of every sample.
using Column = std::vector<const Field*>;

// Says which sample lies in each row of one tensor of a batch.
struct Rows {
  static constexpr int64_t kUnknown = -1;

  int dim = -1;  // The dimension that counts samples. -1 if the tensor is all one sample.
  // The index of the sample in each row. Empty if the order is unknown.
  std::vector<int64_t> order;
  CollatorValues collator;

  bool operator==(const Rows&) const = default;
};

// Returns the Rows of each tensor of the batch. `samples` lists the fields of each sample.
std::vector<Rows> find_rows(const std::vector<std::vector<Field>>& samples,
                            const std::vector<Field>& batch);

}  // namespace torchrepro::recorder
