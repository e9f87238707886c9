#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "recorder/collector/journal_reader.h"

namespace torchrepro::collector {

enum class Progress : uint8_t { kCompleted, kMayHaveRun, kNotRun };

// Works out how far the devices have come in a journal's ops. The host queues ops ahead of a
// device, and nothing behind a faulting kernel on its stream ever runs. The evidence is the fences
// that each stream has passed, and the faulting op if a diagnosis has found it. Ops are given by
// their serial numbers.
class DeviceProgress {
 public:
  // `are_idle` says that the devices have finished all these events. `dead_after` is the last op
  // that began before a device was found dead.
  DeviceProgress(std::span<const Entry> events, bool are_idle, std::optional<uint64_t> dead_after);

  // Notes that this op's kernel must have faulted. The note is ignored if a fence contradicts it.
  void note_faulting_op(uint64_t op);
  [[nodiscard]] bool is_faulting_op(uint64_t op) const { return faulting_op_ == op; }

  // The op must be one that a device runs.
  [[nodiscard]] Progress of(uint64_t op) const;
  [[nodiscard]] uint32_t stream_of(uint64_t op) const;

  // Returns the streams that have not reached one of their fences.
  [[nodiscard]] std::set<uint32_t> halted_streams() const;

  // A stream is in a scope if it has passed the scope's opening mark, and not its closing mark.
  [[nodiscard]] std::set<uint32_t> streams_in_scopes() const;
  [[nodiscard]] std::optional<uint64_t> innermost_scope(uint32_t stream) const;

 private:
  // A place is an index into the events.
  static constexpr size_t kNever = SIZE_MAX;

  struct QueuedOp {
    size_t began = 0;
    size_t ended = kNever;
  };

  struct Stream {
    size_t passed = 0;            // The ops that ended before this place have completed.
    size_t not_reached = kNever;  // The ops that began after this place have not run.
  };

  struct OpenScope {
    uint64_t subject = 0;
    uint32_t stream = 0;
    bool has_closing_mark = false;
  };

  void add_fence(const journal::Fence& fence, size_t place);

  bool are_idle_;
  std::optional<uint64_t> dead_after_;
  std::optional<uint64_t> faulting_op_;
  std::map<uint64_t, QueuedOp> ops_;
  std::map<uint64_t, uint32_t> stream_changes_;  // Maps an op to the stream from that op on.
  std::map<uint32_t, Stream> streams_;           // Stream 0 stands for any stream without fences.
  std::vector<OpenScope> scopes_;                // The outermost scope comes first.
};

}  // namespace torchrepro::collector
