#pragma once

#include "formats/sample_messages.h"

namespace torchrepro {

// What `torchrepro scan` has found, as plain values.
struct ScanResult {
  enum class End : uint8_t {
    kComplete,
    kInterrupted,
    kStopped,       // The job ended, or its data raised an error, part of the way through.
    kNotReached,    // The job never iterated the loader.
    kUnsafe,        // The job could not be kept from changing a file, and so did not go on.
    kNotOfSamples,  // The fault is not one of single samples.
    kNeedsModel,
    kAllFail,  // Every sample fails, and the capture names none.
  };

  // Why the data that was read may not be the data that failed.
  enum class Doubt : uint8_t {
    kNone,
    kOtherData,    // The loader's first sample is not the one that the failed job had.
    kUnknownPass,  // The capture does not say which pass over which loader failed.
    kLeftOut,      // A sample that the capture blames is not among the loader's.
    kRandom,       // The failed job did not get the fault when it fetched the sample again.
  };

  End end = End::kNotReached;
  Doubt doubt = Doubt::kNone;
  std::string detail;                 // For kStopped, kNotReached and kUnsafe, what happened.
  std::vector<int64_t> blamed;        // By the capture.
  std::optional<int64_t> limit;       // That the values were held against, if the model sets one.
  std::vector<Loader> other_loaders;  // That the job had made, and that were not read.
  int64_t scanned = 0;
  std::optional<int64_t> total;
  ScannedChunk all;  // Its findings are in the order of their indices.

  // Whether it shows that the data that failed no longer has the fault.
  [[nodiscard]] bool is_clean() const {
    return end == End::kComplete && doubt == Doubt::kNone && all.found.empty() &&
           all.unchecked == 0;
  }
};

}  // namespace torchrepro
