#pragma once

#include "replayer/analysis/outcome.h"
#include "replayer/engine/options.h"

// Finds where a failure's bad elements came from, for the diagnosis. It names a sample only when
// there is evidence. The search runs in child processes, so the caller must follow the rules in
// replayer/analysis/replay.h.
namespace torchrepro {

struct Origin {
  enum class Kind : uint8_t {
    kUnknown,
    kBatch,     // A tensor from a DataLoader.
    kWeight,    // A weight, as it was when the step began.
    kInput,     // Another tensor from before the step, such as a buffer or data loaded by hand.
    kConstant,  // A factory op or a fill value.
    kComputed,  // An op that mixes elements, through which a value cannot be followed.
  };

  // Says, for kBatch, what put the value into the batch's tensor.
  enum class Producer : uint8_t {
    kDataset,
    kCollatorComputed,  // The collate function computed that whole tensor.
    kCollatorPadding,
    kCollatorInserted,
    kUnrecordedEdit,
    kEarlierEdit,  // An op edited the dataset's memory in place, in an earlier batch.
  };

  // The members from `kind` to `unrecorded_write` describe the first bad element.
  Kind kind = Kind::kUnknown;
  Producer produced_by = Producer::kDataset;
  std::vector<size_t> changed_by;  // The ops that computed the value, latest first.
  std::optional<int64_t> row;      // The element's row in the batch.
  Shape position;                  // The element's position in the batch's tensor.
  std::string field;               // The name of that tensor in the batch.
  uint32_t loader = 0;             // 0 if the bad elements come from several loaders.
  int64_t batch = 0;
  uint32_t edit_frame = 0;        // For kEarlierEdit, the frame that made the edit.
  bool unrecorded_write = false;  // A snapshot of the value differs from what the ops wrote.

  // The latest op that looked the value, or a part of it, up in a table, and the place in that
  // table.
  struct Lookup {
    size_t op = 0;
    Shape position;
  };
  std::optional<Lookup> lookup;

  // Lists the dataset indices behind all bad elements, in ascending order. It is absent unless
  // every index is certain.
  std::optional<std::vector<int64_t>> samples;
  // The named sample is valid itself. The bad value is padding, and no other sample is short enough
  // to be padded.
  bool by_length = false;
  bool is_alone = false;  // The value was computed from a batch that has only the named sample.
  // The failed process found the samples by collating each sample alone.
  bool by_trial = false;
};

// Follows the bad elements backwards through views, copies and elementwise ops. If an op has mixed
// elements and `depth` allows running the model, the samples are found by experiment (see
// row_replacement.h). The model runs in `options.mode`.
Origin find_origin(const Capture& capture, const Failed& failure, const ReplayOptions& options,
                   Depth depth);

}  // namespace torchrepro
