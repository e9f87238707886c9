#pragma once

#include <c10/core/Stream.h>

#include <optional>
#include <vector>

#include "pytorch/device/scratch.h"
#include "recorder/journal/journal.h"

namespace torchrepro::recorder {

// Queues the recorder's work on the job's streams: copies into the journal, and after them marks,
// which show that the copies have completed ("landed"). It never waits for a device.
//
// One of our calls may be the first to report a device fault that the job caused. That error is
// swallowed, and nothing more is queued in the window: the job's next op will raise it. Called
// under the recording's lock.
class DeviceQueue {
 public:
  // Where an op of the job's goes.
  struct Destination {
    uint32_t stream = 0;    // The journal's number for it; 0 if there is no such device.
    bool captured = false;  // Into a CUDA graph, so that the op does not run.
  };

  explicit DeviceQueue(Journal& journal) : journal_(journal), scratch_(journal::kFence) {}

  // Notes an op of the job's on this device's current stream.
  Destination note_op(c10::Device device);

  // Call when an op on this stream, or with 0 on none, has ended. Another library may destroy an
  // external stream as soon as the job has used it. So such a stream gets its mark now, and is not
  // touched again until another op runs on it.
  void end_op(uint32_t stream) {
    if (has_external_streams_) [[unlikely]]
      fence_external_streams(stream);
  }

  // The journal's number for the device's current stream.
  uint32_t stream_of(c10::Device device);

  // The same, or 0 if nothing can be queued on it now.
  uint32_t usable_stream(c10::Device device);

  // These append pieces to the journal, and return whether they queued them all.
  bool copy(uint32_t stream, device::DeviceBytes from, Need need);
  bool copy_batched(uint32_t stream, std::span<const device::DeviceBytes> parts, Need need);
  bool copy_extremes(uint32_t stream, const device::ExtremesSearch& search);

  // Returns where a few bytes will land, or an empty span. See journal::is_overwritten.
  std::span<const std::byte> copy_small(uint32_t stream, device::DeviceBytes from);

  bool can_batch(uint32_t stream) { return scratch_.can_batch(streams_[stream - 1].stream); }

  // The fewest launches that a copy of this size takes.
  [[nodiscard]] int64_t launches_for(int64_t size) const;

  // Puts a mark on each stream that has at least this many copies that need one.
  void fence_copies(int least);

  // Marks each stream that was used since the last seal, and returns the words to watch.
  // If that fails, the streams stay due for the next seal.
  std::optional<std::vector<const int64_t*>> seal();

  // For a device that is dead: nothing more is queued on it, and no seal waits for it.
  void abandon(c10::Device device) { dead_.push_back(device); }
  [[nodiscard]] bool is_abandoned(c10::Device device) const;

  [[nodiscard]] int64_t launches() const { return launches_; }
  [[nodiscard]] int64_t job_ops() const { return job_ops_; }
  [[nodiscard]] std::vector<c10::Device> devices() const;

 private:
  struct Stream {
    c10::Stream stream;
    bool used = false;
    int unmarked = 0;
    bool is_external = false;
    bool is_alive = true;                 // An external stream is known to be so only during an op.
    const int64_t* last_fence = nullptr;  // Of an external stream, after its latest op.
  };

  uint32_t number_of(c10::Stream stream);
  std::span<std::byte> reserve_pinned(uint32_t stream, journal::Kind kind, size_t least,
                                      size_t most, Need need);
  std::span<std::byte> reserve_piece(uint32_t stream, size_t least, size_t most, Need need);
  const int64_t* mark(uint32_t stream);
  void fence_external_streams(uint32_t stream_of_op);
  template <typename Launch>
  bool attempt(int launches, const Launch& launch);

  Journal& journal_;
  device::Scratch scratch_;
  std::vector<Stream> streams_;  // Stream n is at n - 1.
  std::vector<c10::Device> dead_;
  int64_t launches_ = 0;
  int64_t job_ops_ = 0;
  bool refused_ = false;
  bool can_pin_ = true;
  bool has_external_streams_ = false;
};

}  // namespace torchrepro::recorder
