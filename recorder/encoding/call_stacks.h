#pragma once

#include <c10/util/flat_hash_map.h>

#include <span>
#include <unordered_set>

#include "formats/trace.h"
#include "recorder/encoding/frames.h"
#include "recorder/encoding/recording_lock.h"
#include "recorder/journal/journal.h"
#include "recorder/journal/record_buffer.h"

namespace torchrepro::recorder {

// Numbers the call stacks that ops are called from, and defines each new frame in the journal. The
// Recording calls it under the recording's lock, on the thread that runs the op.
//
// Frames get a bounded share of the journal, but a recursion can make new stacks without end. So as
// the share fills, stacks are cut down to the op's own frame and the user's line that led to the
// op.
class CallStacks {
 public:
  CallStacks(Journal& journal, FrameSource source) : journal_(journal), source_(source) {}

  struct Current {
    uint32_t frame = 0;  // The innermost frame. 0 if there is none, or no room to define it.
    uint64_t handled_exception = 0;  // See RawStack.
  };

  // Returns the calling thread's stack. `lock` guards this object. The lock is released while new
  // frames are described, because that may take the GIL.
  Current current(HeldLock& lock) {
    if (source_.identify == nullptr) return {};
    const auto [hash, exception] = source_.identify(frames_.size());
    // A loop meets its stacks in the same order each time, so most calls need no hash lookup.
    if (seen_[last_seen_].hash == hash) return {seen_[last_seen_].frame, exception};
    if (last_seen_ + 1 < seen_.size() && seen_[last_seen_ + 1].hash == hash)
      return {seen_[++last_seen_].frame, exception};
    return {find(hash, lock), exception};
  }

  // Like `current`, but for a stack that has been unwound. The outermost line comes first.
  Current unwound(const std::vector<SourceLine>& lines);

  // Returns a hash of the source line in which a frame ends, whatever called that line, or 0 if
  // there is no such line. A line in torch outside torch.nn counts as its caller's line.
  [[nodiscard]] uint64_t line_of(uint32_t frame) const { return lines_[frame]; }

  // Returns "FILE:LINE" for the innermost of the frame and its callers that is not in an installed
  // package, or an empty text.
  [[nodiscard]] std::string user_place_of(uint32_t frame) const;

 private:
  struct Place {
    const std::string* file = nullptr;
    int32_t line = 0;
    uint32_t caller = 0;
  };

  // Some or all of the calling thread's frames, the innermost first.
  struct Stack {
    std::vector<RawFrame> frames;
    std::vector<size_t> depths;
  };

  struct Seen {
    uint64_t hash = 0;  // See RawStack.
    uint32_t frame = 0;
  };

  uint32_t find(uint64_t hash, HeldLock& lock);
  [[nodiscard]] int64_t share() const { return journal_.capacity() / 8; }
  Stack frames_to_keep(std::span<const RawFrame> frames);
  uint32_t define(const Stack& stack, HeldLock& lock);

  uint32_t define(uint32_t caller, const std::vector<SourceLine>& lines);

  Journal& journal_;
  FrameSource source_;

  // The cache of whole stacks, which almost every op hits.
  std::vector<Seen> seen_ = {{}};  // In the order of first use.
  size_t last_seen_ = 0;
  ska::flat_hash_map<uint64_t, uint32_t> places_in_seen_;  // Keyed by the stack's hash.

  // The frames that are defined in the journal.
  ska::flat_hash_map<uint64_t, uint32_t> ids_;      // Keyed by the hash of a frame and its callers.
  ska::flat_hash_map<uint64_t, uint32_t> defined_;  // Keyed by the hash of a frame's record.
  ska::flat_hash_map<uint64_t, int> variants_;      // How many whole stacks each cut stack has had.
  std::vector<uint64_t> lines_ = {0};               // The result of line_of for each frame.
  std::vector<Place> places_ = {{}};                // The place of each frame.
  std::unordered_set<std::string> files_;
  uint32_t last_id_ = 0;
  int64_t bytes_ = 0;

  // Scratch memory.
  std::array<RawFrame, 128> frames_{};
  RecordBuffer buffer_;
};

}  // namespace torchrepro::recorder
