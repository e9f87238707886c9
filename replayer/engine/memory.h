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
// The snapshots of a large storage are read only when one of its tensors is first asked for, so any
// call that touches bytes may throw what a Blob throws. Until something writes to such a storage,
// the storage is *reloadable*: it can be freed, and read again at its next use. A storage that
// holds a batch is never reloadable.
//
// Every View that is passed in must lie within the bytes that the trace's ops use.
class Memory {
 public:
  static constexpr int64_t kDefaultBudget = int64_t{1} << 30U;

  // `target` replaces every accelerator, or replaces the CPU if the job used no accelerator. At
  // most `budget` bytes of reloadable storages stay in memory from one op to the next.
  Memory(const Capture& capture, c10::Device target, int64_t budget = kDefaultBudget);

  // Returns the device on which the replay keeps the tensors of a recorded device.
  [[nodiscard]] c10::Device map(const Device& recorded) const;

  // Returns a tensor that aliases the storage, even if the view's bytes are unknown. Before writing
  // through the tensor, call `prepare_to_write`, unless the view belongs to a batch or the current
  // op has written to the view.
  at::Tensor tensor(const View& view);

  // Reads the storage's snapshots, if they are still unread, and ends its being reloadable.
  void prepare_to_write(uint32_t storage);

  [[nodiscard]] Certainty certainty(const View& view) const;
  [[nodiscard]] bool knows_inputs_of(const Op& op) const;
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
  // Frees the storages that no later op uses, and the reloadable storages that exceed the budget.
  void release_after(size_t op);

 private:
  struct Slot {
    c10::Storage storage;
    int64_t size = 0;
    CertaintyMap certainty;
    bool holds_batch = false;
    // The snapshots that make up a reloadable storage, oldest first. Empty for any other storage.
    std::vector<Snapshot> sources;
    bool within_budget = false;  // The storage is counted in `budget_used_`.

    // Returns true if nothing has been put into the storage, so that all its bytes are zero.
    [[nodiscard]] bool is_blank() const { return !storage && sources.empty(); }
  };

  c10::Storage& storage_of(uint32_t id);
  at::Tensor raw_tensor(const View& view);
  void write(const View& view, const at::Tensor& values);
  void read_snapshot(const Snapshot& snapshot);
  void read_sources(uint32_t id);
  void forget_sources(uint32_t id);

  const Capture& capture_;
  c10::Device target_;
  bool move_host_;
  std::vector<Slot> slots_;
  // Lists, for each op, the storages whose last use is that op.
  std::vector<std::vector<uint32_t>> last_used_by_;
  int64_t budget_;
  int64_t budget_used_ = 0;
  // Lists the reloadable storages that were read for the current op and exceed the budget.
  std::vector<uint32_t> over_budget_;
};

// Returns a contiguous host tensor that holds a copy of the bytes.
at::Tensor host_tensor(const Blob& bytes, DType dtype, const Shape& sizes);

}  // namespace torchrepro::replayer
