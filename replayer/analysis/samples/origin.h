#pragma once

#include "replayer/analysis/outcome.h"
#include "replayer/engine/options.h"

// Finds where a failure's bad elements came from, and names a sample only on evidence. The search
// runs in child processes, so the rules of replayer/analysis/replay.h hold for the caller.
namespace torchrepro {

struct Origin {
  enum class Kind : uint8_t {
    kUnknown,
    kBatch,     // A DataLoader.
    kWeight,    // As it was when the step began.
    kInput,     // Another tensor from before the step, such as a buffer or data loaded by hand.
    kConstant,  // A factory op or a fill value.
    kComputed,  // An op that mixes elements, so that it cannot be followed further.
  };

  // For kBatch, who put the value into the batch's tensor.
  enum class Producer : uint8_t {
    kDataset,
    kCollatorComputed,  // The collate function computed that whole tensor.
    kCollatorPadding,
    kCollatorInserted,
    kUnrecordedEdit,
    kEarlierEdit,  // An op, when the loop last had this memory.
  };

  // These are about the first bad element.
  Kind kind = Kind::kUnknown;
  Producer produced_by = Producer::kDataset;
  std::vector<size_t> changed_by;  // The ops that computed its value, the last first.
  std::optional<int64_t> row;      // In the batch.
  Shape position;                  // In the batch's tensor.
  std::string field;               // That tensor's name.
  uint32_t loader = 0;             // 0 if the bad elements come from more than one.
  int64_t batch = 0;
  uint32_t edit_frame = 0;        // For kEarlierEdit.
  bool unrecorded_write = false;  // The recorded ops left another value there.

  // The dataset indices behind all bad elements, in order. Nothing unless all are certain.
  std::optional<std::vector<int64_t>> samples;
  // The one sample is clean, and is named because it alone is short enough to be padded.
  bool by_length = false;
  // The samples were found by collating each alone, after the failure.
  bool by_trial = false;
};

// Follows the elements back through views, copies and elementwise ops. Where an op has mixed them,
// and the depth allows, the samples are looked for by experiment.
Origin find_origin(const Capture& capture, const Failed& failure, const ReplayOptions& options,
                   Depth depth);

}  // namespace torchrepro
