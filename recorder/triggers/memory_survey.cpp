#include "recorder/triggers/memory_survey.h"

#include <algorithm>
#include <map>
#include <set>

namespace torchrepro::recorder {
namespace {

// The results of the last two iterations are often still alive in a sound job.
constexpr uint32_t kIterationsOfLeak = 3;
constexpr size_t kMostLeakSites = 64;
constexpr int64_t kMostPointsOfCurve = 60;
constexpr size_t kMostLongBatches = 4;

using Storages = std::vector<const Tracked*>;

int64_t size_of(const Tracked* tracked) { return static_cast<int64_t>(tracked->impl().nbytes()); }

int64_t total_size_of(const Storages& storages) {
  int64_t bytes = 0;
  for (const Tracked* tracked : storages) bytes += size_of(tracked);
  return bytes;
}

std::map<std::string, Storages> living_by_device(const StorageTable& storages) {
  std::unordered_map<c10::Device, Storages> by_device;
  for (const Tracked& tracked : storages.entries()) {
    if (tracked.owner && !tracked.owner->expired())
      by_device[tracked.impl().device()].push_back(&tracked);
  }
  std::map<std::string, Storages> by_name;
  for (auto& [device, living] : by_device) by_name[device.str()] = std::move(living);
  return by_name;
}

// Returns the storages of each call stack that has living storages from several iterations.
std::map<uint32_t, Storages> kept_by_frame(const Storages& living) {
  std::map<uint32_t, Storages> by_frame;
  for (const Tracked* tracked : living) {
    if (tracked->made_by != 0) by_frame[tracked->made_at].push_back(tracked);
  }
  std::erase_if(by_frame, [](const auto& group) {
    std::set<uint32_t> iterations;
    for (const Tracked* tracked : group.second) {
      iterations.insert(tracked->made_in.iteration);
      if (iterations.size() > kIterationsOfLeak) return false;
    }
    return true;
  });
  return by_frame;
}

int64_t time_of(const OutOfMemory& memory, Moment moment) {
  return memory.counts_steps ? moment.step : moment.iteration;
}

void add_curve(OutOfMemory& memory, const Storages& living, Moment now) {
  const int64_t count = time_of(memory, now) + 1;
  const int64_t points = std::min(count, kMostPointsOfCurve);
  std::vector<int64_t> added(points);
  for (const Tracked* tracked : living)
    added[std::min(time_of(memory, tracked->made_in), count - 1) * points / count] +=
        size_of(tracked);
  int64_t bytes = 0;
  for (int64_t point = 0; point < points; ++point)
    memory.curve.emplace_back(((point + 1) * count - 1) / points, bytes += added[point]);
}

}  // namespace

bool MemorySurvey::is_bounded(const std::string& device, uint32_t frame, const Kept& now) {
  Kept& then = earlier_.try_emplace({device, frame}, now).first->second;
  const bool has_grown = 4 * now.bytes > 5 * then.bytes;
  if (has_grown || now.first.iteration > then.first.iteration) {
    then = now;
    then.is_bounded = !has_grown;
  }
  return then.is_bounded;
}

void MemorySurvey::add_leak(OutOfMemory& memory, const Storages& living, Moment now) {
  OutOfMemory::Leak leak;
  Moment first = now;
  for (const auto& [frame, storages] : kept_by_frame(living)) {
    const auto [oldest, newest] = std::ranges::minmax(
        storages, {}, [](const Tracked* tracked) { return tracked->made_in.iteration; });
    const Kept kept{oldest->made_in, newest->made_in, total_size_of(storages)};
    // Data that the job has loaded once has stopped growing. A leak in an evaluation only pauses.
    const bool has_stopped = now.step - kept.last.step >
                             std::max(kIterationsOfLeak, (kept.last.step - kept.first.step) / 2);
    if (is_bounded(memory.device, frame, kept) || has_stopped) {
      memory.steady_bytes += kept.bytes;
      continue;
    }
    leak.sites.push_back({{frame}, kept.bytes});
    leak.bytes += kept.bytes;
    if (kept.first.iteration < first.iteration) first = kept.first;
  }
  if (leak.bytes == 0 || 3 * leak.bytes < memory.live_bytes) return;
  memory.counts_steps = now.step - first.step >= kIterationsOfLeak;
  leak.since = time_of(memory, first);
  leak.bytes_per_iteration = leak.bytes / (time_of(memory, now) - *leak.since + 1);
  std::ranges::stable_sort(leak.sites, std::greater<>(), &OutOfMemory::Leak::Site::bytes);
  leak.sites.resize(std::min(leak.sites.size(), kMostLeakSites));
  memory.leak = std::move(leak);
}

std::vector<OutOfMemory> MemorySurvey::run(const StorageTable& storages) {
  std::vector<OutOfMemory> all;
  for (const auto& [device, living] : living_by_device(storages)) {
    OutOfMemory memory{device, total_size_of(living), /*counts_steps=*/storages.now().step > 0};
    add_leak(memory, living, storages.now());
    // The tensors of a queue are all young, so their curve would rise although they do not grow.
    if (memory.leak || !keeps_much_steadily(memory)) add_curve(memory, living, storages.now());
    all.push_back(std::move(memory));
  }
  return all;
}

bool is_from_earlier_iteration(const StorageTable& storages, const Tracked& tracked) {
  return tracked.made_in.iteration + kIterationsOfLeak <= storages.now().iteration;
}

void find_holding_graph(OutOfMemory& memory, StorageTable& storages,
                        const std::vector<KeptGraph>& graphs) {
  if (!memory.leak) return;
  const auto kept = kept_by_frame(living_by_device(storages)[memory.device]);
  int64_t most = memory.leak->bytes / 2;
  for (const auto& [storage, nodes] : graphs) {
    const Tracked* result = storages.find(storage);
    if (result == nullptr) continue;
    // The graph stands for the graphs that the same line has made in all other iterations.
    int64_t held = 0;
    for (const auto& [frame, made] : kept) {
      std::set<decltype(Tracked::made_by)> held_ops;
      for (const Tracked* one : made) {
        if (one != result && nodes.contains(one->made_with_node)) held_ops.insert(one->made_by);
      }
      for (const Tracked* one : made) held += held_ops.contains(one->made_by) ? size_of(one) : 0;
    }
    if (held <= most) continue;
    most = held;
    memory.leak->graph_of = {result->made_at};
  }
}

void BatchSizes::add(uint32_t loader, int64_t batch, const std::string& field,
                     c10::IntArrayRef sizes, int64_t row_elements) {
  if (loader >= largest_.size()) largest_.resize(loader + 1);
  Largest& largest = largest_[loader];
  if (row_elements <= largest.row_elements) return;
  if (largest.row_elements > 0 &&
      row_elements >= OutOfMemory::LongBatch::kFactor * largest.row_elements) {
    long_.push_back({batch, field, sizes.vec(), largest.shape, largest.row_elements});
    if (long_.size() > kMostLongBatches) long_.pop_front();
  }
  largest = {sizes.vec(), row_elements};
}

}  // namespace torchrepro::recorder
