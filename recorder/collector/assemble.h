#pragma once

#include <functional>

#include "formats/trace.h"
#include "recorder/collector/graphs/graphs.h"
#include "recorder/collector/journal_reader.h"

// The first step in making a capture. The Collector calls it in its own process, once the recorded
// process has failed or ended. It throws if the journal is damaged.
namespace torchrepro::collector {

// Fetches bytes that the journal lacks from the failed process. Reading the blob may throw
// BlobLost.
using MissingBytesReader =
    std::function<Blob(const journal::Version&, const journal::StridedBytes&)>;

struct Assembled {
  Capture capture;
  Graphs graphs;  // Those that its entries for unseen kernels have run.
  std::unordered_map<uint64_t, size_t> positions;  // Of the ops that ended, by their numbers.
};

// Turns a range of a journal's events into ops. The capture's blobs point into the journal.
// Every op that raised is marked as caught: how the process ended is not decided here. Without
// `whole_range`, windows that the device had long passed are left out.
Assembled assemble(const JournalReader& journal, const journal::EventRange& range,
                   uint32_t failed_thread, const MissingBytesReader& read_missing,
                   bool whole_range);

}  // namespace torchrepro::collector
