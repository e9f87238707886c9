#pragma once

#include <ATen/core/stack.h>

#include "replayer/engine/certainty.h"
#include "replayer/engine/memory.h"
#include "replayer/engine/options.h"

namespace torchrepro::ops::cpu_fallbacks {
struct Fallback;
}

namespace torchrepro::replayer {

// Calls a recorded op, or its CPU form, on the tensors in a replay's memory. It belongs to an
// interpreter. It runs only what pytorch/ops/safety.h allows, whatever the capture claims.
class Launcher {
 public:
  // `in_kernel` is set for as long as a kernel runs.
  Launcher(const Capture& capture, const ReplayOptions& options, c10::Device target, Memory& memory,
           bool& in_kernel);

  [[nodiscard]] Execution execution_of(const Op& op) const;

  // Missing inputs get stand-ins first. Throws Unavailable, or what the op throws.
  torch::jit::Stack launch(const Op& op, bool seeded);

  // Puts the results where the recorded ones lay.
  void keep_results(const Op& op, const torch::jit::Stack& results, Certainty certainty);

 private:
  [[nodiscard]] bool same_device_type(const Op& op) const;
  [[nodiscard]] const ops::cpu_fallbacks::Fallback* fallback_for(const Op& op) const;
  bool bind(const Value& recorded, const c10::IValue& result);

  const Capture& capture_;
  ReplayOptions options_;
  c10::Device target_;
  Memory& memory_;
  bool& in_kernel_;
  bool same_software_;
};

}  // namespace torchrepro::replayer
