#pragma once

#include "formats/trace.h"

// A non-finite event is a NaN or an inf that the recorder noticed. This file holds what the capture
// says about the event without a replay: how the loss had developed, and whether the batch was
// finite. Losses are named by their indices in Capture::losses.
namespace torchrepro {

struct LossCurve {
  struct Jump {
    size_t loss = 0;
    double highest_before = 0;  // The highest of the losses just before the jump.
  };

  std::vector<size_t> losses;  // The training losses from one line of the program.
  std::optional<Jump> first_jump;
  bool diverged = false;  // The last finite losses were far above the usual level.
};

// Says whether the batch behind the event already held a NaN or an inf.
struct BatchFiniteness {
  enum class Result : uint8_t { kNotSaved, kFinite, kNotFinite };

  Result result = Result::kNotSaved;
  uint32_t loader = 0;
  std::vector<int64_t> samples;
  // For kNotFinite, these name the first field that holds a NaN or an inf, and the samples that
  // hold one.
  std::string field;
  std::vector<int64_t> non_finite_samples;
};

struct NonFiniteEvent {
  size_t op = 0;  // The index of the NaN check in the trace.
  LossCurve curve;
  std::optional<BatchFiniteness> batch;  // Absent if no DataLoader fed the step.
  // The index of the NaN check for running statistics, such as BatchNorm's, if those are not
  // finite.
  std::optional<size_t> corrupted_buffer;
  bool in_evaluation = false;  // No backward pass began at the value.
};

// Returns nullopt if the capture has no NaN check. It runs no op, so any process may call it.
std::optional<NonFiniteEvent> examine_non_finite_event(const Capture& capture);

}  // namespace torchrepro
