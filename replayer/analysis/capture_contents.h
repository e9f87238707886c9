#pragma once

#include "formats/trace.h"

// Summarizes which tensors a capture holds, for the reports and for the coverage of `verify`. These
// functions only read the trace, so any process may call them.
namespace torchrepro {

// Counts the bytes in a capture's snapshots, and the inputs that the recorder could not save.
struct SavedBytes {
  int64_t saved = 0;
  int64_t unsaved = 0;
  int64_t unsaved_tensors = 0;
};

SavedBytes count_saved(const Capture& capture);

// Says which kinds of the user's tensors have bytes in a capture.
struct CaptureContents {
  enum class Weights : uint8_t { kNone, kSome, kAll };

  Weights weights = Weights::kNone;  // Counts only the weights that the recorded ops use.
  bool has_batch = false;
  bool has_other_tensors = false;
};

CaptureContents examine_contents(const Capture& capture);

}  // namespace torchrepro
