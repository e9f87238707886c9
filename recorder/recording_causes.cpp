// The part of the Recording that gathers clues to the failures that no op's values explain.

#include <algorithm>

#include "recorder/journal/exit_handlers.h"
#include "recorder/recording.h"

namespace torchrepro::recorder {

// A process that Linux kills for its memory can list nothing at the end. So the memory is also
// surveyed during the run, at intervals that grow with the run's length.
void Recording::begin_iteration() {
  const Moment now{static_cast<uint32_t>(step_), storages_.now().iteration + 1};
  storages_.set_now(now);
  if (now.iteration < next_survey_) return;
  next_survey_ = now.iteration + now.iteration / 2;
  write_memory_clues();
}

void Recording::write_memory_clues() {
  auto surveys = memory_survey_.run(storages_);
  for (const auto& batch : batch_sizes_.long_batches()) surveys.push_back({.long_batch = batch});
  clues_.replace(surveys);
  write_clues(journal_.header(), clues_);
}

void Recording::note_batch_size(uint32_t loader, int64_t batch,
                                const std::vector<BatchPart>& parts) {
  const auto row_elements = [](const BatchPart& part) -> int64_t {
    const bool has_rows = part.dim >= 0 && !part.samples.empty();
    return has_rows ? part.tensor->numel() / std::ssize(part.samples) : 0;
  };
  const auto largest = std::ranges::max_element(parts, {}, row_elements);
  if (largest != parts.end())
    batch_sizes_.add(loader, batch, largest->field, largest->tensor->sizes(),
                     row_elements(*largest));
}

std::vector<size_t> Recording::choose_old_results(
    std::span<const c10::StorageImpl* const> results) {
  const std::lock_guard lock(mutex_);
  std::unordered_set<uint32_t> frames;
  std::vector<size_t> chosen;
  for (size_t index = 0; index < results.size(); ++index) {
    const Tracked* tracked = storages_.find(results[index]);
    if (tracked != nullptr && is_from_earlier_iteration(storages_, *tracked) &&
        frames.insert(tracked->made_at).second) {
      chosen.push_back(index);
    }
  }
  return chosen;
}

void Recording::note_kept_graphs(const std::vector<KeptGraph>& graphs) {
  const std::lock_guard lock(mutex_);
  for (Cause& cause : clues_.causes) {
    if (auto* memory = std::get_if<OutOfMemory>(&cause))
      find_holding_graph(*memory, storages_, graphs);
  }
  write_clues(journal_.header(), clues_);
}

void Recording::begin_backward_call() {
  HeldLock lock(mutex_);
  const uint32_t frame = frozen_ ? 0 : stacks_.current(lock).frame;
  journal_.header().backward_frame.store(frame, std::memory_order_relaxed);
  oldest_node_run_ = UINT64_MAX;
}

uint64_t Recording::oldest_node_run() {
  const std::lock_guard lock(mutex_);
  return oldest_node_run_;
}

void Recording::note_autograd_error(journal::AutogradClue clue, const c10::StorageImpl* storage) {
  const std::lock_guard lock(mutex_);
  if (frozen_) return;
  const Tracked* tracked = storages_.find(storage);
  clue.storage = tracked != nullptr ? tracked->id : 0;
  clues_.autograd = std::move(clue);
  clues_.replace<NoGradient>({{.frozen_at = frozen_at_}});
  write_clues(journal_.header(), clues_);
}

void Recording::note_reducer_error(const ReducerError& error,
                                   std::span<const c10::StorageImpl* const> storages) {
  const std::lock_guard lock(mutex_);
  clues_.replace<ReducerError>({error});
  clues_.reducer_storages.clear();
  for (const auto* storage : storages) {
    const Tracked* tracked = storages_.find(storage);
    clues_.reducer_storages.push_back(tracked != nullptr ? tracked->id : 0);
  }
  write_clues(journal_.header(), clues_);
}

void Recording::note_frozen_weight() {
  HeldLock lock(mutex_);
  if (!frozen_) frozen_at_ = {stacks_.current(lock).frame};
}

void Recording::note_learning() {
  const std::lock_guard lock(mutex_);
  learning_.note_update();
}

bool Recording::is_step_idle() {
  const std::lock_guard lock(mutex_);
  return learning_.is_step_idle() && !open_cuda_graph_;
}

bool Recording::is_last_idle_step() {
  const std::lock_guard lock(mutex_);
  return learning_.is_last_idle_step();
}

bool Recording::has_written_in_idle_steps(std::span<const c10::StorageImpl* const> storages) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(storages, [&](const c10::StorageImpl* storage) {
    const Tracked* tracked = storages_.find(storage);
    return tracked != nullptr && tracked->written_by > learning_.first_idle_serial();
  });
}

void Recording::stop_learning_watch() {
  const std::lock_guard lock(mutex_);
  learning_.stop();
}

void Recording::add_idle_step(std::span<const LearningWatch::Weight> weights) {
  const std::lock_guard lock(mutex_);
  if (frozen_ || windows_.current() == 0) return;
  auto finding = learning_.add_idle_step(weights, storages_, windows_.current() - 1, last_serial_);
  if (!finding) return;
  if (finding->reason == NoLearning::Reason::kFrozen) finding->frozen_at = frozen_at_;
  clues_.replace<NoLearning>({*finding});
  write_clues(journal_.header(), clues_);
  auto& request = journal_.header().capture_requests[journal::Header::kLearningRequest];
  request.details = {.events = journal_.latest_events(),
                     .at = time_now(),
                     .subject = journal::CaptureRequest::Subject::kNoLearning,
                     .window = windows_.current(),
                     .thread = current_thread()};
  request.details.events.first_window = windows_.current();
  request.state = journal::CaptureRequest::State::kRaised;
  on_request_();
}

}  // namespace torchrepro::recorder
