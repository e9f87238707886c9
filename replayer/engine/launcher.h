#pragma once

#include <ATen/core/stack.h>

#include "replayer/engine/certainty.h"
#include "replayer/engine/memory.h"
#include "replayer/engine/options.h"

namespace torchrepro::ops::cpu_fallbacks {
struct Fallback;
}

namespace torchrepro::replayer {

// Calls a recorded op, or its CPU fallback, on the tensors in a replay's Memory. Each Interpreter
// owns one Launcher. Whatever a capture claims about an op, the Launcher runs only the ops that
// pytorch/ops/safety.h allows and the ops of libraries that the user has loaded.
class Launcher {
 public:
  // The Launcher sets `in_kernel` while a kernel runs, so that the parent process can attribute a
  // crash.
  Launcher(const Capture& capture, const ReplayOptions& options, c10::Device target, Memory& memory,
           bool& in_kernel);

  [[nodiscard]] Execution execution_of(const Op& op) const;

  // Fills missing inputs with placeholder values (see Memory::fill_missing for `seeded`), calls the
  // op and returns its results. Throws Unavailable, or the error that the op throws.
  torch::jit::Stack launch(const Op& op, bool seeded);

  // Stores the results in the views that were recorded for them, with the given certainty.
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
