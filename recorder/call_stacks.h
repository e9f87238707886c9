#pragma once

#include <c10/util/flat_hash_map.h>

#include <span>

#include "recorder/journal.h"
#include "recorder/record_buffer.h"
#include "recorder/recorder.h"

namespace torchrepro::recorder {

// Numbers the call stacks that ops are called from, and defines each new frame in the journal.
// Not thread-safe.
class CallStacks {
 public:
  CallStacks(Journal& journal, FrameSource source) : journal_(journal), source_(source) {}

  // The innermost frame of this thread, or 0 if there is none or no room to define it.
  uint32_t current();

 private:
  uint32_t define(std::span<const RawFrame> frames);

  Journal& journal_;
  FrameSource source_;
  ska::flat_hash_map<uint64_t, uint32_t> ids_;  // By the hash of a frame and all its callers.
  uint32_t last_id_ = 0;
  std::array<RawFrame, 128> frames_{};
  RecordBuffer buffer_;
};

}  // namespace torchrepro::recorder
