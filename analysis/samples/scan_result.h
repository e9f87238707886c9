#pragma once

#include "formats/sample_question.h"

namespace torchrepro {

// What `torchrepro scan` has found, as plain values.
struct ScanResult {
  enum class End : uint8_t {
    kComplete,
    kInterrupted,
    kStopped,       // The job ended, or its data raised an error, part of the way through.
    kNotReached,    // The job never iterated the loader.
    kNotOfSamples,  // The fault is not one of single samples.
    kNeedsModel,
    kAllFail,  // Every sample fails, and the capture names none.
  };

  End end = End::kNotReached;
  std::string detail;  // For kStopped and kNotReached, what happened.
  int64_t scanned = 0;
  std::optional<int64_t> total;
  ScannedChunk all;  // Its findings are in the order of their indices.
};

}  // namespace torchrepro
