#pragma once

#include <c10/util/flat_hash_map.h>

#include <mutex>
#include <span>

#include "recorder/journal.h"
#include "recorder/record_buffer.h"
#include "recorder/recorder.h"

namespace torchrepro::recorder {

// Numbers the call stacks that ops are called from, and defines each new frame in the journal. The
// Recording calls it under its lock, on the thread that runs the op.
class CallStacks {
 public:
  CallStacks(Journal& journal, FrameSource source) : journal_(journal), source_(source) {}

  // The innermost frame of this thread, or 0 if there is none or no room to define it. `lock`
  // guards this object. It is released while new frames are described, which may take the GIL.
  uint32_t current(std::unique_lock<std::mutex>& lock);

 private:
  uint32_t define(std::vector<RawFrame> frames, std::unique_lock<std::mutex>& lock);

  Journal& journal_;
  FrameSource source_;
  ska::flat_hash_map<uint64_t, uint32_t> ids_;      // By the hash of a frame and all its callers.
  ska::flat_hash_map<uint64_t, uint32_t> defined_;  // By the hash of a frame's record.
  uint32_t last_id_ = 0;
  bool full_ = false;
  std::array<RawFrame, 128> frames_{};
  RecordBuffer buffer_;
};

}  // namespace torchrepro::recorder
