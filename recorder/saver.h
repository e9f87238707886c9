#pragma once

#include <chrono>

#include "recorder/device_queue.h"
#include "recorder/journal.h"
#include "recorder/storage_table.h"

namespace torchrepro::recorder {

// Why bytes are wanted, most important first. Each has a budget of its own in every window.
enum class Priority : uint8_t { kWitness, kBatch, kState };

enum class Thrift : uint8_t {
  kLean,      // Budgets that follow the step's length, so that recording can stay on.
  kGenerous,  // As much as lets the journal hold two steps.
  kNone,      // Only the size of the journal limits it.
};

// Copies tensor bytes into the journal while the window's budgets last. What it leaves out it
// notes, so that the harvester can ask for it if the process outlives its failure.
// Not thread-safe.
class Saver {
 public:
  Saver(Journal& journal, DeviceQueue& queue, Thrift thrift)
      : journal_(journal), queue_(queue), thrift_(thrift) {}

  // Sets the budgets from what the job did in the window that has ended.
  void begin_window();

  // Gives the window its budgets a second time, but not a third: for an op that has raised.
  void refill();

  // Returns whether the host will have the tensor's bytes as they are now.
  bool save(uint64_t op, Tracked& tracked, const c10::TensorImpl& tensor, Priority priority);

 private:
  [[nodiscard]] bool can_afford(int64_t size, bool on_host, Priority priority) const;
  bool copy_from_host(const Tracked& tracked, const journal::Region& region, Need need);

  Journal& journal_;
  DeviceQueue& queue_;
  Thrift thrift_;
  std::array<int64_t, 3> bytes_left_{};
  bool refilled_ = false;
  int64_t launch_limit_ = 0;
  int64_t job_ops_before_ = 0;
  std::chrono::steady_clock::time_point window_began_ = std::chrono::steady_clock::now();
};

}  // namespace torchrepro::recorder
