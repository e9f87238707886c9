// The part of the Recording that checks a step before its update, and pauses the job.

#include <algorithm>

#include "recorder/journal/exit_handlers.h"
#include "recorder/recording.h"

namespace torchrepro::recorder {

std::optional<GradientProbe> Recording::start_check(std::span<const at::Tensor> gradients) {
  // A device that keeps the job waiting may itself wait for the host, as in a pipeline of ranks.
  constexpr int kMostSlowChecks = 2;
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_unchecked_gradients_, false) || frozen_ || open_cuda_graph_ ||
      windows_.current() == 0 || slow_checks_ >= kMostSlowChecks || !judge_.wants_gradients()) {
    return std::nullopt;
  }
  return GradientProbe(gradients, queue_);
}

std::optional<size_t> Recording::finish_check(const GradientProbe& probe,
                                              std::span<const device::Health> health) {
  const std::lock_guard lock(mutex_);
  if (frozen_ || windows_.current() == 0) return std::nullopt;
  for (size_t i = 0; i < health.size(); ++i) {
    if (health[i].idle) {
      queue_.note_idle(probe.streams()[i]);
    } else if (health[i].error.empty()) {
      ++slow_checks_;
    } else {
      find_device_fault({current_thread()}, "");
      return std::nullopt;
    }
  }
  const auto bad = probe.first_bad();
  return losses_.before_update(bad.has_value()) ? std::nullopt : bad;
}

void Recording::note_bad_gradient(const OpenOp& open, bool reaches_weights) {
  const std::lock_guard lock(mutex_);
  if (!frozen_) losses_.note_bad_gradient(open, reaches_weights);
}

std::optional<std::vector<c10::Device>> Recording::begin_pause() {
  const std::lock_guard lock(mutex_);
  auto devices = queue_.devices();
  const auto is_capturing = [](c10::Device one) {
    return device::is_capturing(device::current_stream(one));
  };
  if (open_cuda_graph_ || std::ranges::any_of(devices, is_capturing)) return std::nullopt;
  auto& header = journal_.header();
  const journal::CaptureRequest* request = judge_.take_pause();
  if (request == nullptr || frozen_ || met_fault_ || header.state != journal::State::kRunning)
    return std::nullopt;
  header.paused_request = request - header.capture_requests.data();
  header.step_nanoseconds = std::chrono::nanoseconds(pace_.step_length()).count();
  return devices;
}

}  // namespace torchrepro::recorder
