#pragma once

#include <c10/core/Stream.h>

#include <optional>
#include <vector>

#include "pytorch/device/scratch.h"
#include "recorder/journal/journal.h"

namespace torchrepro::recorder {

// Queues the recorder's copies from a device into the journal, on the job's own streams. It never
// waits for a device. The Recording owns the queue, and calls it under the recording's lock.
//
// Events cannot be queried after a device fault, so completion is shown by a fence: a copy of the
// constant journal::kFence into the journal. Once the constant has arrived, all earlier work on
// that stream has completed.
//
// A *mark* is a fence that the stream writes by itself, with no copy. Marks cost so little that
// they are not charged to the launch budget, but only CUDA has them.
//
// A call of ours may be the first to report a device error that the job caused. The queue swallows
// that error and queues nothing more in the window. The job's next op raises the error.
class DeviceQueue {
 public:
  // Where an op of the job is queued.
  struct Destination {
    uint32_t stream = 0;  // The journal's number for the stream. 0 if the device does not exist.
    bool in_cuda_graph = false;  // The op is being captured into a CUDA graph, and does not run.
  };

  explicit DeviceQueue(Journal& journal) : journal_(journal), scratch_(journal::kFence) {}

  // Counts an op of the job on this device's current stream.
  Destination note_op(c10::Device device);

  // Call this when an op has ended, with the op's stream or 0. Another library may destroy an
  // external stream as soon as the job has used it. So an external stream gets its fence here, and
  // is not touched again until another op runs on it.
  void end_op(uint32_t stream) {
    if (has_external_streams_) [[unlikely]]
      fence_external_streams(stream);
  }

  // Returns the journal's number for the device's current stream.
  uint32_t stream_of(c10::Device device);

  // Like stream_of, but returns 0 if nothing can be queued on the stream at the moment.
  uint32_t usable_stream(c10::Device device);

  // Like usable_stream, but also returns 0 for a stream that is external or that no op has used.
  uint32_t markable_stream(c10::Device device);

  // Queues a mark, and returns whether the journal has a record of the mark.
  bool mark(uint32_t stream, journal::Fence::Edge edge = {}, uint64_t subject = 0);

  // Adds a write of `value` to Header::graph_mark to the CUDA graph that the stream is capturing.
  // Returns whether the graph has the write.
  bool mark_in_graph(c10::Stream stream, uint32_t value);

  // These functions append kPiece records for the device to fill. They return whether every copy
  // was queued.
  bool copy(uint32_t stream, device::DeviceBytes from, Need need);
  bool copy_batched(uint32_t stream, std::span<const device::DeviceBytes> parts, Need need);
  bool copy_extremes(uint32_t stream, const device::ExtremesSearch& search);

  // Copies a few bytes into a single piece, and returns the piece, or an empty span on failure.
  // journal::is_overwritten shows when the copy has completed.
  std::span<const std::byte> copy_small(uint32_t stream, device::DeviceBytes from);

  // Like `copy_small`, for several parts that fit in one such piece together.
  std::span<const std::byte> copy_small_batched(uint32_t stream,
                                                std::span<const device::DeviceBytes> parts);

  // Records that the stream has been seen to be idle, as a completed fence would.
  void note_idle(c10::Stream idle);

  bool can_batch(uint32_t stream) { return scratch_.can_batch(state_of(stream).stream); }

  // Returns the fewest launches that a copy of this size takes.
  [[nodiscard]] int64_t launches_for(int64_t size) const;

  // Queues a fence on each stream that has at least `least` copies with no fence behind them.
  void fence_copies(int least);

  // Queues a fence on the current stream of each device in use, unless that stream is idle.
  void fence_current_streams();

  // Queues an end-of-window fence on each stream that was used since the last such fence, and
  // returns the words that the fences will set. On failure it returns nullopt, and the next call
  // tries the same streams again.
  std::optional<std::vector<const int64_t*>> fence_window_end();

  // Gives up on a dead device: nothing more is queued on it, and no window waits for it.
  void abandon(c10::Device device) { dead_.push_back(device); }
  [[nodiscard]] bool is_abandoned(c10::Device device) const;

  // The totals so far of the recorder's launches, and of the job's ops on devices.
  [[nodiscard]] int64_t launches() const { return launches_; }
  [[nodiscard]] int64_t job_ops() const { return job_ops_; }
  [[nodiscard]] std::vector<c10::Device> devices() const;
  // Returns the streams that the job has used, except those that another library may destroy.
  [[nodiscard]] std::vector<c10::Stream> streams() const;

 private:
  struct Stream {
    c10::Stream stream;
    bool used = false;
    bool is_idle = false;  // The job has queued nothing since `note_idle`.
    int unfenced_copies = 0;
    bool is_external = false;
    bool is_alive = true;  // An external stream is known to be alive only during an op.
    const int64_t* last_fence = nullptr;  // The fence after an external stream's latest op.
  };

  Stream& state_of(uint32_t stream);
  uint32_t number_of(c10::Stream stream);
  std::span<std::byte> reserve_pinned(uint32_t stream, journal::Kind kind, size_t least,
                                      size_t most, Need need);
  std::span<std::byte> reserve_piece(uint32_t stream, size_t least, size_t most, Need need);
  bool can_queue_on(const Stream& state) const;
  const int64_t* queue_fence(uint32_t stream);
  void fence_external_streams(uint32_t stream_of_op);
  template <typename Launch>
  bool attempt(int launches, const Launch& launch);

  Journal& journal_;
  device::Scratch scratch_;
  std::vector<Stream> streams_;  // Stream number n is at index n - 1.
  std::vector<c10::Device> dead_;
  int64_t launches_ = 0;
  int64_t job_ops_ = 0;
  bool launch_failed_ = false;
  bool can_pin_ = true;
  // Whether Header::graph_mark is pinned. It is set once the driver has accepted an ordinary mark.
  std::optional<bool> can_mark_in_graphs_;
  bool has_external_streams_ = false;
};

}  // namespace torchrepro::recorder
