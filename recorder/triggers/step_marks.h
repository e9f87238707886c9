#pragma once

#include "recorder/journal/device_queue.h"
#include "recorder/journal/record_buffer.h"

namespace torchrepro::recorder {

// Marks in the journal where each training step begins, where its update of the weights begins and
// where it ends. From these marks the collector works out which step's state lies in memory after a
// failure. The Recording calls this class under the recording's lock.
//
// `last_op` is always the serial number of the latest op before the event.
class StepMarks {
 public:
  StepMarks(Journal& journal, DeviceQueue& queue) : journal_(journal), queue_(queue) {}

  [[nodiscard]] int64_t finished() const { return step_.finished; }

  // Forgets all steps, or with `finished` continues the count of a restored run.
  void restart(int64_t finished = 0);

  // Ends a step, and reads the default random generators. Call `repeat` afterwards.
  void end_step(uint64_t last_op);

  // Writes the present marks and the generators' states. Every window starts with them, since the
  // window that saw the events may have been freed by the time of a failure.
  void repeat();

  // `builds_graph` says that autograd keeps a node for the op.
  void before_op(Phase phase, bool builds_graph, uint64_t last_op) {
    if (stage_ == Stage::kUpdating) return;
    if (phase == Phase::kOptimizer) {
      before_update(last_op);
    } else if (builds_graph && (stage_ == Stage::kBetweenSteps || phase == Phase::kBackward)) {
      if (stage_ == Stage::kBetweenSteps) mark_beginning(last_op);
      if (phase == Phase::kBackward) {
        stage_ = Stage::kHasGradients;
        step_.has_gradients = true;
      }
    }
  }

  // The first batch after a step begins the next step.
  void begin_batch(uint64_t last_op) {
    if (stage_ != Stage::kBetweenSteps) return;
    step_.next_began_with_batch = true;
    mark_beginning(last_op);
  }

  // Notes an op that writes to a trained weight outside an optimizer.
  void note_edit_of_weight(uint64_t op) {
    step_.weights_edited_by = std::min(step_.weights_edited_by, op);
  }

  // Notes that an optimizer is at work. Before a backward pass this is no update yet, because an
  // optimizer may first call a closure.
  void before_update(uint64_t last_op) {
    if (stage_ == Stage::kHasGradients) [[unlikely]]
      mark_update(last_op);
  }

 private:
  enum class Stage : uint8_t { kBetweenSteps, kComputing, kHasGradients, kUpdating };

  void mark_beginning(uint64_t last_op);
  void mark_update(uint64_t last_op);
  void read_generator(c10::Device device);
  void write();

  Journal& journal_;
  DeviceQueue& queue_;
  journal::TrainingStep step_;
  Stage stage_ = Stage::kBetweenSteps;
  RecordBuffer generators_;
};

}  // namespace torchrepro::recorder
