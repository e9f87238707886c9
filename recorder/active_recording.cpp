#include "recorder/active_recording.h"

#include "pytorch/device/device.h"
#include "recorder/journal/warning.h"

namespace torchrepro::recorder {

std::atomic<Recording*> active_recording = nullptr;
std::atomic<bool> awaits_first_op = false;

void stop_after_error(const std::exception& error) noexcept {
  if (Recording* recording = active_recording.exchange(nullptr)) {
    // An incomplete journal would give a misleading capture, so its state is set to clean. If the
    // job has already failed, the journal is complete and keeps its state.
    auto running = journal::State::kRunning;
    recording->journal().header().state.compare_exchange_strong(running, journal::State::kClean);
  }
  warn_once("stopped recording, and the job goes on: " + device::message_of(error));
}

}  // namespace torchrepro::recorder
