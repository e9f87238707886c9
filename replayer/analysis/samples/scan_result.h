#pragma once

#include "formats/sample_messages.h"

namespace torchrepro {

// Holds what `torchrepro scan` has found. The command fills it in, and replayer/report/ renders it.
struct ScanResult {
  enum class End : uint8_t {
    kComplete,
    kInterrupted,
    kStopped,       // The job ended, or its data raised an error, part of the way through.
    kNotReached,    // The job never iterated the loader.
    kUnsafe,        // The job was stopped, since it could not be kept from changing a file.
    kNotOfSamples,  // Individual samples do not carry the batch defect.
    // The bad values depend on the weights, so a sample cannot be checked without the model.
    kNeedsModel,
    kAllFail,  // Every sample fails, and the capture names none.
  };

  // Says why the scanned data may differ from the data on which the job failed.
  enum class InconclusiveReason : uint8_t {
    kNone,
    // The loader's size, or its first and last samples, differ from those of the failed job.
    kOtherData,
    kUnknownPass,  // The capture does not say which pass over which loader failed.
    kLeftOut,      // The loader does not have a sample that the capture blames.
    kRandom,       // The defect was gone when the failed job fetched the sample again.
  };

  End end = End::kNotReached;
  InconclusiveReason inconclusive = InconclusiveReason::kNone;
  std::string detail;                 // Says what happened, for kStopped, kNotReached and kUnsafe.
  std::vector<int64_t> blamed;        // The samples that the capture blames.
  std::optional<int64_t> limit;       // The bound for the values, if the model sets one.
  std::vector<Loader> other_loaders;  // The job's loaders that were not scanned.
  int64_t scanned = 0;
  std::optional<int64_t> total;
  ScannedChunk all;  // The findings of all chunks, sorted by sample index.

  // Returns true if the scan shows that the data on which the job failed is free of the defect.
  [[nodiscard]] bool is_clean() const {
    return end == End::kComplete && inconclusive == InconclusiveReason::kNone &&
           all.found.empty() && all.unchecked == 0;
  }
};

}  // namespace torchrepro
