#pragma once

#include <functional>
#include <map>
#include <stdexcept>

#include "formats/blob.h"
#include "recorder/collector/memory/dead_gpu_reader.h"
#include "recorder/collector/memory/memory_range.h"

namespace torchrepro::collector {

// The message completes the sentence "The memory could not be read: ...".
struct UnreadableMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Reads the bytes that now lie at some addresses of a job's process, with a few megabytes of host
// memory. The process itself copies from the host and from a living GPU. A DeadGpuReader copies
// from a dead GPU. Whether the bytes are the wanted ones is a question for the JobHistory.
class JobMemory {
 public:
  using Sink = std::function<void(std::span<const std::byte>)>;

  // `is_ending` says that the process will end as soon as its link is released.
  JobMemory(ProcessLink& link, const DeviceStatus& devices, bool is_ending)
      : link_(link), devices_(devices), is_ending_(is_ending) {}

  // Checks that a dead GPU can be read, and throws UnreadableMemory otherwise. If the GPU has no
  // room for a reader but its memory can outlive the process, this function closes the link and
  // waits for the process to end. The small host ranges among `ranges` then stay readable. So call
  // it with all the ranges that will be read, after the last question for the process's Python
  // code.
  void prepare(std::span<const MemoryRange> ranges);

  // Passes the bytes of the ranges to `sink`, in order, in pieces of up to 2 MiB. A piece lies
  // within one range, and starts at a multiple of 2 MiB in it. The next pieces are copied while the
  // sink works. Throws UnreadableMemory, or what the sink throws.
  void read(std::span<const MemoryRange> ranges, const Sink& sink);
  Bytes read(const MemoryRange& range);

  // Returns false if a dead GPU's storage with this id in the journal may lie in a block that has
  // replaced the block which would be read.
  bool has_handle_for(uint64_t storage);
  // Returns whether a range of a dead GPU begins in a block that the job's process can share.
  bool is_shared(const MemoryRange& range);

 private:
  const protocol::TransferBuffer& buffer();
  const SharedBlocks& shared_blocks();
  ProcessLink& link_for(const MemoryRange& range);
  void outlive_process(std::span<const MemoryRange> ranges, const MemoryRange& probe);

  ProcessLink& link_;
  const DeviceStatus& devices_;
  bool is_ending_;
  std::optional<protocol::TransferBuffer> buffer_;
  std::optional<SharedBlocks> shared_;
  std::optional<DeadGpuReader> reader_;
  std::map<uint64_t, Bytes> kept_from_host_;  // The key is the address.
};

}  // namespace torchrepro::collector
