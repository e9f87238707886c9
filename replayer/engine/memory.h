#pragma once

#include <ATen/core/Tensor.h>

#include "formats/trace.h"
#include "replayer/engine/certainty_map.h"

namespace torchrepro::replayer {

// The storages of a trace as it is replayed, with their aliasing, offsets and alignment. A storage
// is allocated when its bytes are first needed, and freed after its last op. An interpreter owns
// it, in a child process, and its observer may use it on the same thread.
class Memory {
 public:
  // `target` takes the place of every accelerator, or of the CPU if the job used no accelerator.
  Memory(const Capture& capture, c10::Device target);

  [[nodiscard]] c10::Device map(const Device& recorded) const;

  // The tensor itself, whatever is known of its bytes.
  at::Tensor tensor(const View& view);

  [[nodiscard]] Certainty certainty(const View& view) const;
  [[nodiscard]] bool is_all_missing(const View& view) const;
  void set_certainty(const View& view, Certainty certainty);
  void demote_all();

  void load(const Snapshot& snapshot, Certainty certainty);
  bool holds(const Snapshot& snapshot);

  // Takes an op's result as the contents of the view that was recorded for it, laid out as it was.
  // Returns false if its shape is not the recorded one.
  bool bind(const View& view, const at::Tensor& result);

  // Gives every missing element a stand-in: zero, or with `seeded` a small random float.
  void fill_missing(const View& view, bool seeded);

  void fill(const View& view, const c10::Scalar& value, Certainty certainty);

  // The elements in row-major order, on the host. Lazy conjugation and negation are not applied.
  Bytes read(const View& view);

  void store(const View& view, const at::Tensor& values);

  void release(uint32_t storage);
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
  std::vector<std::vector<uint32_t>> last_used_by_;
};

// A contiguous tensor on the host with these bytes.
at::Tensor host_tensor(const Blob& bytes, DType dtype, const Shape& sizes);

}  // namespace torchrepro::replayer
