#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/trace.h"

// Works out what a custom collate function did with its samples, from what went in and came out. It
// may have stacked them along any dimension, padded them, sorted them or joined them end to end.
// python/native/batches.cpp calls it for each batch, in the process that collates.
namespace torchrepro::recorder {

// The numbers in one field of a sample, or in one tensor of a batch.
struct Field {
  Shape sizes;
  std::function<double(const Shape& position)> at;
  const void* identity = nullptr;  // Equal for a field that was passed on as it was.
  bool discrete = false;           // It holds whole numbers.
};

// The same field of every sample.
using Column = std::vector<const Field*>;

struct Rows {
  static constexpr int64_t kUnknown = -1;

  int dim = -1;                // The dimension that counts samples; -1 if it is all one sample.
  std::vector<int64_t> order;  // For each row, which of the samples it holds. Empty if unknown.
  CollatorValues collator;

  bool operator==(const Rows&) const = default;
};

// One answer for each tensor of the batch. `samples` lists the fields of each sample.
std::vector<Rows> find_rows(const std::vector<std::vector<Field>>& samples,
                            const std::vector<Field>& batch);

}  // namespace torchrepro::recorder
