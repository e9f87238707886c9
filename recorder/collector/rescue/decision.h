#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "recorder/collector/rescue/training_state.h"

// Decides whether a rescue is wanted, and whether the state in a job's memory is that of one step.
// These are pure functions of plain values. rank_state.h gathers the values from a process.
namespace torchrepro::collector {

// The value of `--rescue`.
enum class RescueMode : uint8_t { kAuto, kAlways, kNever };

// Throws InputError for an unknown name.
RescueMode parse_rescue_mode(std::string_view name);

// These two return why no rescue is to be written, or an empty text.
std::string check_training_time(RescueMode mode, std::chrono::seconds trained);
std::string check_disk_space(RescueMode mode, int64_t bytes, int64_t free_bytes);

// What is known about the time between the end of a step and the failure.
struct StepEvidence {
  // A tensor that may no longer hold its value of that step, and of which no copy was saved.
  struct ChangedTensor {
    std::string name;
    TensorRole role = TensorRole::kBuffer;
  };

  std::vector<ChangedTensor> changed;
  bool lacks_ops = false;  // The journal lacks ops that may have written to the state.
  // The step's own update may be incomplete, or the next update may have begun. This is judged by
  // the marks around each optimizer, whatever writes were seen.
  bool may_be_inside_update = false;
  bool sees_all_updates = true;  // The optimizers write only through recorded ops.
  // The job wrote to trained weights after the step, as clipping or a swap for an evaluation does.
  bool wrote_weights_between_steps = false;
  // Tensors that were written after the step, by code that may belong to the failed step.
  std::vector<ChangedTensor> written_at_boundary;
  // Tensors that had not been written after the step, if the job failed before its next step began.
  std::vector<ChangedTensor> awaiting_update;
  bool may_have_wild_write = false;  // The device died of something other than an assert.
  std::string optimizer_problem;     // See TrainingState.
};

struct Soundness {
  std::string refusal;  // If not empty, nothing may be rescued.
  bool keeps_optimizer = true;
  bool keeps_scaler = true;
  std::vector<std::string> caveats;  // Whole sentences.
};

Soundness judge_soundness(const StepEvidence& evidence);

// Returns the caveat of a rescue that has no optimizer for this reason.
std::string caveat_without_optimizer(std::string_view reason);

}  // namespace torchrepro::collector
