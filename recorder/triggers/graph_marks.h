#pragma once

#include <c10/util/flat_hash_map.h>

#include "recorder/journal/device_queue.h"

namespace torchrepro::recorder {

// Puts marks around the custom ops and Triton kernels of one CUDA graph while the graph is
// captured. The Recording calls it under the recording's lock.
//
// Every launch of the graph repeats these marks, so they write to Header::graph_mark and not to a
// record. The word holds the serial number of the op that the device is in, or 0 between such ops.
//
// The marks lengthen each launch. So only the first few calls of each kernel get marks, which is
// where a bad input usually faults.
class GraphMarks {
 public:
  explicit GraphMarks(DeviceQueue& queue) : queue_(queue) {}

  // Call this function for every op of the graph that runs a kernel.
  void note_op(c10::Stream stream);

  // Opens the scope of an op. `kernel` is equal for all calls of one kernel. If the result is true,
  // call `close` once the op has returned or raised.
  bool open(uint64_t serial, uint64_t kernel);
  void close();

  // Returns whether a device that stops inside a scope has stopped in that scope's op. That is not
  // so if the graph has parallel branches, or if a closing mark is missing.
  [[nodiscard]] bool are_conclusive() const { return are_conclusive_ && open_scopes_.empty(); }

 private:
  DeviceQueue& queue_;
  std::optional<c10::Stream> stream_;
  bool are_conclusive_ = true;
  std::vector<uint32_t> open_scopes_;  // A custom op may launch a Triton kernel.
  ska::flat_hash_map<uint64_t, int> calls_;
};

}  // namespace torchrepro::recorder
