#pragma once

#include <unordered_map>

#include "formats/trace.h"
#include "recorder/collector/find_stop.h"
#include "recorder/collector/graphs/graphs.h"
#include "recorder/collector/journal_reader.h"
#include "recorder/collector/reads_after_failure.h"
#include "recorder/journal/clues.h"

// Turns the events of a journal into ops, which is the first stage of making a capture. The
// CaptureWriter calls this code in the collector's process. It throws if the journal is damaged.
namespace torchrepro::collector {

struct Assembled {
  Capture capture;
  Graphs graphs;  // The graphs that the capture's kernel launches refer to.
  // Maps the journal's number of each op that ended to its index in `capture.ops`.
  std::unordered_map<uint64_t, size_t> positions;
  Scopes scopes;
  journal::Clues clues;
};

// Builds a capture from a range of the journal's events. The capture's blobs point into the
// journal. Every op that raised is marked as caught, and `add_ending` later finds the fatal op.
//
// Snapshots that the journal lacks get their blobs from `reads`, or stay unsaved if `reads` is
// null. Unless `whole_range` is set, older windows that the device has completed are left out.
Assembled assemble(const JournalReader& journal, const journal::EventRange& range,
                   uint32_t failed_thread, ReadsAfterFailure* reads, bool whole_range);

}  // namespace torchrepro::collector
