#pragma once

#include <c10/util/flat_hash_map.h>

#include <mutex>
#include <span>

#include "formats/trace.h"
#include "recorder/encoding/frames.h"
#include "recorder/journal/journal.h"
#include "recorder/journal/record_buffer.h"

namespace torchrepro::recorder {

// Numbers the call stacks that ops are called from, and defines each new frame in the journal. The
// Recording calls it under its lock, on the thread that runs the op.
//
// Frames get a bounded share of the journal. A recursion can make new stacks without end, so as the
// share fills, stacks are cut down to the op's own frame and the user's line that led to it.
class CallStacks {
 public:
  CallStacks(Journal& journal, FrameSource source) : journal_(journal), source_(source) {}

  struct Current {
    uint32_t frame = 0;  // The innermost, or 0 if there is none or no room to define it.
    uint64_t handled_exception = 0;  // See RawStack.
  };

  // Of this thread. `lock` guards this object. It is released while new frames are described, which
  // may take the GIL.
  Current current(std::unique_lock<std::mutex>& lock) {
    if (source_.identify == nullptr) return {};
    const auto [hash, exception] = source_.identify(frames_.size());
    // A loop meets its stacks in the same order each time, which saves most searches of the table.
    if (seen_[last_seen_].hash == hash) return {seen_[last_seen_].frame, exception};
    if (last_seen_ + 1 < seen_.size() && seen_[last_seen_ + 1].hash == hash)
      return {seen_[++last_seen_].frame, exception};
    return {find(hash, lock), exception};
  }

  // The same for a stack that has been unwound, with its outermost line first.
  Current unwound(const std::vector<SourceLine>& lines);

  // A number for all frames that end in one line of a model or a loss, whatever called that line.
  // 0 if there is none.
  [[nodiscard]] uint64_t line_of(uint32_t frame) const { return lines_[frame]; }

 private:
  // Some or all of the frames of this thread, the innermost first.
  struct Stack {
    std::vector<RawFrame> frames;
    std::vector<size_t> depths;
  };

  struct Seen {
    uint64_t hash = 0;  // See RawStack.
    uint32_t frame = 0;
  };

  uint32_t find(uint64_t hash, std::unique_lock<std::mutex>& lock);
  [[nodiscard]] int64_t share() const { return journal_.capacity() / 8; }
  Stack frames_to_keep(std::span<const RawFrame> frames);
  uint32_t define(const Stack& stack, std::unique_lock<std::mutex>& lock);

  uint32_t define(uint32_t caller, const std::vector<SourceLine>& lines);

  Journal& journal_;
  FrameSource source_;
  std::vector<Seen> seen_ = {{}};  // The stacks of ops, in the order of their first use.
  size_t last_seen_ = 0;
  ska::flat_hash_map<uint64_t, uint32_t> places_in_seen_;  // By their hashes.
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
