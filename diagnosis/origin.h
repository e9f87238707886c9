#pragma once

#include "replayer/replay.h"

namespace torchrepro {

// Where the offending elements of a failure came from.
struct Origin {
  enum class Kind : uint8_t {
    kUnknown,
    kBatch,     // A DataLoader.
    kWeight,    // As it was when the step began.
    kInput,     // Another tensor from before the step, such as a buffer or data loaded by hand.
    kConstant,  // A factory op or a fill value.
    kComputed,  // An op that mixes elements, so that the trail ends there.
  };

  // These four are about the first offending element.
  Kind kind = Kind::kUnknown;
  std::vector<size_t> changed_by;  // The ops that computed its value, the last first.
  std::optional<int64_t> row;      // In the batch.
  Shape position;                  // In the batch's tensor.

  // The dataset indices behind all offending elements, in order. Nothing unless all are certain.
  std::optional<std::vector<int64_t>> samples;
};

// Follows the elements back through views, copies and elementwise ops, in a child process. Where
// an op has mixed them, and the depth allows, the samples are looked for by experiment.
Origin find_origin(const Capture& capture, const Failed& failure, const ReplayOptions& options,
                   Depth depth);

}  // namespace torchrepro
