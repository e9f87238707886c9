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
//
// Frames get a bounded share of the journal. A recursion can make new stacks without end, so as the
// share fills, stacks are cut down to the op's own frame and the user's line that led to it.
class CallStacks {
 public:
  CallStacks(Journal& journal, FrameSource source) : journal_(journal), source_(source) {}

  // The innermost frame of this thread, or 0 if there is none or no room to define it. `lock`
  // guards this object. It is released while new frames are described, which may take the GIL.
  uint32_t current(std::unique_lock<std::mutex>& lock);

  // The same for a stack that has been unwound, with its outermost line first.
  uint32_t define(const std::vector<SourceLine>& lines) { return define(0, lines); }

  // The same for all frames that end in one line of a model or a loss, whatever called that line.
  // 0 if there is none.
  [[nodiscard]] uint64_t line_of(uint32_t frame) const { return lines_[frame]; }

  // See FrameSource.
  [[nodiscard]] uint64_t handled_exception() const {
    return source_.handled_exception != nullptr ? source_.handled_exception() : 0;
  }

 private:
  // Some or all of the frames of this thread, the innermost first.
  struct Stack {
    std::vector<RawFrame> frames;
    std::vector<size_t> depths;
  };

  [[nodiscard]] int64_t share() const { return journal_.capacity() / 8; }
  Stack frames_to_keep(std::span<const RawFrame> frames);
  uint32_t define(const Stack& stack, std::unique_lock<std::mutex>& lock);

  uint32_t define(uint32_t caller, const std::vector<SourceLine>& lines);

  Journal& journal_;
  FrameSource source_;
  ska::flat_hash_map<uint64_t, uint32_t> ids_;      // By the hash of a frame and all its callers.
  ska::flat_hash_map<uint64_t, uint32_t> defined_;  // By the hash of a frame's record.
  ska::flat_hash_map<uint64_t, int> variants_;  // Whole stacks, by the hash of their short form.
  std::vector<uint64_t> lines_ = {0};           // For each frame.
  uint32_t last_id_ = 0;
  int64_t bytes_ = 0;
  std::array<RawFrame, 128> frames_{};
  RecordBuffer buffer_;
};

}  // namespace torchrepro::recorder
