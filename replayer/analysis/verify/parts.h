#pragma once

#include "replayer/analysis/verify/cases.h"

// Splits an op into the parts that `verify` judges one at a time, so that it never needs a whole
// model in float64. Use it in a child process.
namespace torchrepro::analysis {

// A whole op, or one item of an op that treats each item of its lists separately.
struct Part {
  std::optional<size_t> item;
  // The part's arguments, without what cannot affect the choice of a kernel. Two calls of an
  // operator with equal layouts and settings differ only in their tensors' values.
  std::vector<Value> layout;
  LiveCase live;
};

struct OpParts {
  size_t op = 0;
  std::vector<Part> parts;
  bool is_sample = false;  // Some items of the op's lists have no part.
};

constexpr int64_t kMostCopiedBytes = 256 << 20;

// Call this just before the op runs. The inputs that the op overwrites are copied. If the copies
// for an op on lists would exceed `most_copied` bytes, the parts are a sample: the first item of
// each layout, the last item, and evenly spaced other items of about that many bytes.
OpParts split_into_parts(const Capture& capture, size_t op, replayer::Memory& memory,
                         int64_t most_copied = kMostCopiedBytes);

// Returns the outputs of the whole op that belong to the part, with their ids in the part's case.
std::vector<Output> outputs_of_part(const Part& part, std::vector<Output> outputs);

}  // namespace torchrepro::analysis
