#include "recorder/collector/memory/live_process.h"

namespace torchrepro::collector {

DeviceStatus LiveProcess::ask_devices() {
  auto status = link_.device_status();
  if (!status) throw UnreadableMemory("the process has ended, or does not respond");
  return std::move(*status);
}

const DeviceStatus& LiveProcess::devices() {
  return devices_ ? *devices_ : devices_.emplace(ask_devices());
}

JobMemory& LiveProcess::memory() {
  return memory_ ? *memory_ : memory_.emplace(link_, devices(), state_ < State::kPaused);
}

JobHistory& LiveProcess::history() {
  return history_ ? *history_ : history_.emplace(read_history_again());
}

void LiveProcess::note_faulting_op(uint64_t op) {
  faulting_op_ = op;
  if (history_) history_->note_faulting_op(op);
}

JobHistory LiveProcess::read_history_again() {
  const uint64_t progress = journal_.progress();
  DeviceStatus status = devices().is_dead() ? devices() : ask_devices();
  JobHistory history(journal_, status);
  // Idle devices say nothing about the ops that were queued after the question.
  if (status.is_idle && journal_.progress() != progress) {
    status.is_idle = false;
    history = JobHistory(journal_, status);
  }
  if (faulting_op_) history.note_faulting_op(*faulting_op_);
  return history;
}

}  // namespace torchrepro::collector
