#pragma once

#include <unordered_map>

#include "recorder/collector/memory/device_progress.h"
#include "recorder/collector/memory/memory_range.h"
#include "recorder/collector/memory/process_link.h"

namespace torchrepro::collector {

// Returns where some bytes of a storage lie in the job, or nothing if the storage has no one
// address on the host or a CUDA device. The capture must have been assembled from the job's
// journal.
std::optional<MemoryRange> place_of(const Storage& storage, Range bytes);

// Says, from a journal, which of a job's writes have reached its memory. So it tells which moment
// of the job the bytes from JobMemory belong to. It covers the events from the oldest pending error
// to the present. An op is given by its serial number, and a moment by the last op before it.
class JobHistory {
 public:
  struct Write {
    MemoryRange range;
    uint64_t op = 0;
    bool is_by_device = false;
    Phase phase = Phase::kForward;
  };

  struct Step {
    journal::TrainingStep marks;  // The latest marks that were written for this step.
    // The default generators' states at the end of the step. The key is a GPU, or -1 for the host.
    std::map<int, std::string> generators;
  };

  // Throws if the journal is damaged, as it may seem to be while its process runs ops.
  JobHistory(const JournalReader& journal, DeviceStatus devices);

  // See DeviceProgress::note_faulting_op.
  void note_faulting_op(uint64_t op) { progress_.note_faulting_op(op); }
  [[nodiscard]] bool is_faulting_op(uint64_t op) const { return progress_.is_faulting_op(op); }

  // Returns the steps whose ends are known, the oldest first.
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }

  // Returns the oldest op that the history covers. Earlier windows have been freed, which happens
  // only after the devices have completed them, unless the header counts dropped ops.
  [[nodiscard]] uint64_t first_op() const { return first_op_; }

  // Returns the ops as they were recorded, with their serial numbers. Graphs are not expanded.
  [[nodiscard]] const Capture& trace() const { return trace_; }
  [[nodiscard]] Progress progress_of(const Op& op) const;
  [[nodiscard]] Progress progress_of(const Write& write) const;
  // Returns how far a device's op has come.
  [[nodiscard]] Progress progress_on_device(uint64_t op) const { return progress_.of(op); }

  // Returns the recorded writes that overlap the range, in the order of their ops.
  [[nodiscard]] std::vector<Write> writes_to(const MemoryRange& range) const;

  // Returns whether the journal lacks ops after this moment that may have written to the host, or
  // to a device.
  [[nodiscard]] bool has_gap_after(uint64_t moment, bool on_host) const;

  // Returns whether the range now holds what the program had put there at this moment: every
  // earlier write has completed, and no later write has run. The memory must have stayed allocated.
  [[nodiscard]] bool is_as_at(uint64_t moment, const MemoryRange& range) const;

  // Returns the range's bytes at this moment, if the recorder saved them before the next write.
  [[nodiscard]] std::optional<Bytes> saved_at(uint64_t moment, const MemoryRange& range) const;

  // Returns whether a storage, by its id in the journal, was allocated until the job or its
  // device stopped. Otherwise a kernel's temporary tensor may have taken the storage's place.
  [[nodiscard]] bool stayed_allocated(uint64_t storage) const;

 private:
  struct Saved {
    MemoryRange range;
    uint64_t op = 0;
    Blob bytes;
  };

  struct LastUse {
    uint64_t op = 0;
    bool is_launch = false;  // A compiled graph may free its inputs while it runs.
  };

  JobHistory(const JournalReader& journal, DeviceStatus devices, const journal::EventRange& range);
  void add_marks(std::span<const Entry> events);
  void add_op(const Op& op);

  DeviceStatus devices_;
  std::optional<uint64_t> dead_after_;
  Capture trace_;
  std::vector<Entry> events_;
  DeviceProgress progress_;
  uint64_t first_op_ = 0;
  std::vector<Step> steps_;
  std::vector<uint64_t> gaps_;           // The moments after which ops may be missing.
  std::vector<Write> writes_;            // In the order of their addresses.
  std::vector<uint64_t> furthest_ends_;  // For each write, the highest end among the writes so far.
  std::vector<Saved> saved_;
  std::unordered_map<uint64_t, LastUse> last_uses_;
};

}  // namespace torchrepro::collector
