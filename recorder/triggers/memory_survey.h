#pragma once

#include <map>
#include <unordered_set>

#include "formats/cause.h"
#include "recorder/encoding/storage_table.h"

// Finds out from the living storages how a job's memory has grown. Each storage remembers when it
// was made, so a healthy step counts nothing. The Recording calls these functions under its lock.
namespace torchrepro::recorder {

class MemorySurvey {
 public:
  // Returns one entry for each device, with its curve, and with a leak if kept tensors that still
  // grow take a third of the living tensors' bytes.
  std::vector<OutOfMemory> run(const StorageTable& storages);

 private:
  // The tensors that one call stack had made, and that the job had kept, at a survey.
  struct Kept {
    Moment first;
    Moment last;
    int64_t bytes = 0;
    bool is_bounded = false;  // The job frees old tensors as it keeps new ones, as a queue does.
  };

  // Compares the call stack's tensors with those of the earlier surveys.
  bool is_bounded(const std::string& device, uint32_t frame, const Kept& now);
  void add_leak(OutOfMemory& memory, const std::vector<const Tracked*>& living, Moment now);

  std::map<std::pair<std::string, uint32_t>, Kept> earlier_;
};

// A tensor that the job holds, and the nodes of that tensor's autograd graph.
struct KeptGraph {
  const c10::StorageImpl* storage = nullptr;
  std::unordered_set<uint64_t> nodes;
};

// Returns whether the storage is old enough for its tensor's graph to be part of a leak.
bool is_from_earlier_iteration(const StorageTable& storages, const Tracked& tracked);

// Sets Leak::graph_of if one of these graphs, repeated in each iteration, holds most of the leak.
void find_holding_graph(OutOfMemory& memory, StorageTable& storages,
                        const std::vector<KeptGraph>& graphs);

// Notices a batch whose rows are far larger than those of all earlier batches of its loader.
class BatchSizes {
 public:
  // Call this function with the tensor of a batch that has the largest rows.
  void add(uint32_t loader, int64_t batch, const std::string& field, c10::IntArrayRef sizes,
           int64_t row_elements);

  // The job may have fetched some batches ahead, so the latest few long batches are kept.
  [[nodiscard]] const std::deque<OutOfMemory::LongBatch>& long_batches() const { return long_; }

 private:
  struct Largest {
    Shape shape;
    int64_t row_elements = 0;
  };

  std::vector<Largest> largest_;  // Indexed by the loader's id.
  std::deque<OutOfMemory::LongBatch> long_;
};

}  // namespace torchrepro::recorder
