#pragma once

#include "formats/trace.h"

// What is certain about a value that was not finite, without running an op: how the loss had
// developed, and what the batch held. Losses are named by their indices in Capture::losses.
namespace torchrepro {

struct LossCurve {
  struct Jump {
    size_t loss = 0;
    double highest_before = 0;  // Among the losses just before it.
  };

  std::vector<size_t> losses;  // Those that came from one line of the program.
  std::optional<Jump> first_jump;
  bool diverged = false;  // It had been far above its usual level before it stopped being finite.
};

struct BatchCheck {
  enum class Result : uint8_t { kNotSaved, kFinite, kNotFinite };

  Result result = Result::kNotSaved;
  uint32_t loader = 0;
  std::vector<int64_t> samples;
  // With kNotFinite, the first tensor that holds a NaN or an inf, and the samples that do.
  std::string field;
  std::vector<int64_t> non_finite_samples;
};

struct NonFiniteEvent {
  size_t op = 0;  // The alarm's entry.
  LossCurve curve;
  std::optional<BatchCheck> batch;         // Nothing if no DataLoader fed the step.
  std::optional<size_t> corrupted_buffer;  // The entry for running statistics that are not finite.
  bool in_evaluation = false;              // No backward pass began at the value.
};

// Nothing for a capture with no alarm.
std::optional<NonFiniteEvent> examine_non_finite_event(const Capture& capture);

}  // namespace torchrepro
