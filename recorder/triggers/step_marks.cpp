#include "recorder/triggers/step_marks.h"

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include "pytorch/device/device.h"
#include "recorder/journal/exit_handlers.h"

namespace torchrepro::recorder {

void StepMarks::restart(int64_t finished) {
  step_ = {.finished = finished};
  stage_ = Stage::kBetweenSteps;
  generators_.start();
}

// The generator's lock is not taken, because a kernel on another thread may hold it for long.
void StepMarks::read_generator(c10::Device device) {
  const at::Tensor state = at::globalContext().defaultGenerator(device).get_state();
  generators_.put(
      device.is_cpu() ? c10::DeviceIndex{-1} : device.index(),
      std::string_view(static_cast<const char*>(state.const_data_ptr()), state.nbytes()));
}

void StepMarks::end_step(uint64_t last_op) {
  step_ = {.finished = step_.finished + 1,
           .ended_after = last_op,
           .first_ended_at = step_.first_ended_at != 0 ? step_.first_ended_at : time_now(),
           .ops_dropped = journal_.header().ops_dropped};
  stage_ = Stage::kBetweenSteps;
  generators_.start();
  try {
    read_generator(c10::kCPU);
    for (const auto device : queue_.devices()) {
      if (device.is_cuda() && !device::is_capturing(device::current_stream(device)))
        read_generator(device);
    }
  } catch (const c10::Error&) {
    return;  // The device has died, so no rescue will need this step.
  }
}

void StepMarks::write() {
  journal_.append(journal::Kind::kTrainingStep, std::as_bytes(std::span(&step_, 1)));
}

void StepMarks::repeat() {
  if (step_.finished == 0) return;
  write();
  journal_.append(journal::Kind::kGenerators, generators_.bytes());
}

void StepMarks::mark_beginning(uint64_t last_op) {
  stage_ = Stage::kComputing;
  step_.next_began_after = last_op;
  write();
}

// The fence shows whether the device has come as far as the update.
void StepMarks::mark_update(uint64_t last_op) {
  stage_ = Stage::kUpdating;
  step_.update_began_after = last_op;
  queue_.fence_current_streams();
  write();
}

}  // namespace torchrepro::recorder
