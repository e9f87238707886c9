#pragma once

#include <ATen/core/Tensor.h>

#include "formats/trace.h"
#include "replayer/engine/certainty_map.h"

namespace torchrepro::replayer {

// Holds the storages of a trace during a replay, with the aliasing, offsets and alignment that they
// had in the job, and tracks the certainty of each byte. A storage is allocated when its bytes are
// first needed, and freed after the last op that uses it. An Interpreter owns the Memory, in a
// child process, and the observer may use it on the same thread.
//
// Every View that is passed in must lie within the bytes that the trace's ops use.
class Memory {
 public:
  // `target` replaces every accelerator, or replaces the CPU if the job used no accelerator.
  Memory(const Capture& capture, c10::Device target);

  // Returns the device on which the replay keeps the tensors of a recorded device.
  [[nodiscard]] c10::Device map(const Device& recorded) const;

  // Returns a tensor that aliases the storage, even if the view's bytes are unknown.
  at::Tensor tensor(const View& view);

  [[nodiscard]] Certainty certainty(const View& view) const;
  [[nodiscard]] bool is_all_missing(const View& view) const;
  void set_certainty(const View& view, Certainty certainty);
  // Changes every kExact byte of every storage to kApproximate.
  void demote_all();

  // Writes the snapshot's bytes to its view.
  void load(const Snapshot& snapshot, Certainty certainty);
  // Returns true if the snapshot lists every element, and the memory has the same bytes.
  bool holds(const Snapshot& snapshot);

  // Makes an op's result the contents of the view that was recorded for the result, in the recorded
  // layout. Returns false if the result is not a strided tensor of the recorded shape.
  bool bind(const View& view, const at::Tensor& result);

  // Gives each missing element of the view a placeholder value. The value is zero, or with `seeded`
  // a small repeatable random number if the dtype is floating-point.
  void fill_missing(const View& view, bool seeded);

  void fill(const View& view, const c10::Scalar& value, Certainty certainty);

  // Returns the view's elements in row-major order. Lazy conjugation and negation are not applied.
  Bytes read(const View& view);

  // Copies the values into the view, and makes the view kExact.
  void store(const View& view, const at::Tensor& values);

  // Frees a storage's bytes, and leaves their certainty as it is.
  void release(uint32_t storage);
  // Frees the storages that no later op uses.
  void release_after(size_t op);

 private:
  struct Slot {
    c10::Storage storage;
    int64_t size = 0;
    CertaintyMap certainty;
  };

  c10::Storage& storage_of(uint32_t id);
  at::Tensor raw_tensor(const View& view);
  void write(const View& view, const at::Tensor& values);

  const Capture& capture_;
  c10::Device target_;
  bool move_host_;
  std::vector<Slot> slots_;
  // Lists, for each op, the storages whose last use is that op.
  std::vector<std::vector<uint32_t>> last_used_by_;
};

// Returns a contiguous host tensor that holds a copy of the bytes.
at::Tensor host_tensor(const Blob& bytes, DType dtype, const Shape& sizes);

}  // namespace torchrepro::replayer
