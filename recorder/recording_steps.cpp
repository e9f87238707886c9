// The part of the Recording that follows the job's training steps and batches.

#include "recorder/journal/exit_handlers.h"
#include "recorder/recording.h"

namespace torchrepro::recorder {

void Recording::count_step() {
  serial_at_step_ = last_serial_;
  journal_.header().steps = ++step_;
  losses_.note_step(step_);
  marks_.end_step(last_serial_);
  cut(journal::Cut::kStep);
}

// A thread that finishes a step has continued after any error that it caught before.
void Recording::note_thread_continued() {
  if (pending_errors_.last_id() != 0 && !frozen_) pending_errors_.note_step(current_thread());
}

int64_t Recording::begin_optimizer(StepCounter::OptimizerKey key, double learning_rate) {
  const std::lock_guard lock(mutex_);
  if (!open_cuda_graph_ && steps_.ends_before_optimizer(key)) count_step();
  if (!steps_.is_past_end()) losses_.note_learning_rate(learning_rate);
  if (!open_cuda_graph_ && !frozen_ && windows_.current() != 0) marks_.before_update(last_serial_);
  return marks_.finished();
}

void Recording::end_optimizer(StepCounter::OptimizerKey key, bool inside_backward) {
  const std::lock_guard lock(mutex_);
  window_held_ = false;
  if (open_cuda_graph_) return open_cuda_graph_->note_step();
  optimizer_stepped_ = scaler_stepped_ = true;
  // There is no step without an op, as when an optimizer has no gradients to use.
  if (serial_at_step_ == last_serial_ && !steps_.is_past_end()) return;
  note_thread_continued();
  // The collector learns of the step at once, since the job may pause before its next op.
  if (!steps_.is_past_end()) journal_.header().steps = step_ + 1;
  if (steps_.ends_after_optimizer(key, inside_backward)) count_step();
}

void Recording::end_step() {
  const std::lock_guard lock(mutex_);
  window_held_ = false;
  if (open_cuda_graph_) return open_cuda_graph_->note_step();
  const bool had_optimizer = std::exchange(optimizer_stepped_, false);
  if (steps_.begin_next_step() || (!had_optimizer && serial_at_step_ != last_serial_)) {
    note_thread_continued();
    count_step();
  }
}

void Recording::end_scaled_step() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(scaler_stepped_, false) || open_cuda_graph_ || frozen_) return;
  marks_.end_step(last_serial_);
  if (windows_.current() != 0) marks_.repeat();
}

void Recording::note_restored_steps(int64_t finished) {
  const std::lock_guard lock(mutex_);
  if (frozen_) return;
  if (steps_.begin_next_step()) count_step();
  marks_.restart(finished);
  if (windows_.current() != 0) marks_.repeat();
}

void Recording::hold_window(bool held) {
  const std::lock_guard lock(mutex_);
  window_held_ = held;
}

void Recording::begin_batch() {
  const std::lock_guard lock(mutex_);
  if (steps_.begin_next_step()) count_step();
  losses_.note_batch();
  if (!std::exchange(awaits_batch_, false) && last_serial_ != serial_at_cut_ && !window_held_ &&
      !request_.takes_batch()) {
    cut(journal::Cut::kBatch);
  }
  if (!frozen_ && windows_.current() != 0) marks_.begin_batch(last_serial_);
}

void Recording::allow_requests(int64_t memory) {
  const std::lock_guard lock(mutex_);
  request_.restart(memory, step_);
}

void Recording::request_step(std::optional<int64_t> step) {
  const std::lock_guard lock(mutex_);
  if (frozen_) return;
  if (steps_.ends_unless_more_follow()) count_step();
  request_.request(step);
}

bool Recording::has_read_loss(const at::Tensor& loss) {
  const std::lock_guard lock(mutex_);
  const Tracked* tracked = storages_.find(loss.storage().unsafeGetStorageImpl());
  return open_cuda_graph_ ||
         (tracked != nullptr && losses_.has_read(*tracked, loss.storage_offset()));
}

void Recording::note_loss_scaler() {
  const std::lock_guard lock(mutex_);
  judge_.note_scaler();
}

bool Recording::has_loss_scaler() {
  const std::lock_guard lock(mutex_);
  return judge_.has_scaler();
}

void Recording::enter_block(uint64_t call_site) {
  const std::lock_guard lock(mutex_);
  judge_.enter_block(call_site);
}

}  // namespace torchrepro::recorder
