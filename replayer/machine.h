#pragma once

#include <ATen/core/boxing/KernelFunction.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <set>

#include "replayer/memory.h"
#include "replayer/replay.h"

namespace torchrepro::replayer {

namespace cpu_forms {
struct Form;
}

// How far a replay has come. It outlives a crash, so it holds no pointer.
struct Progress {
  size_t op = 0;
  bool in_kernel = false;
  bool inputs_known = false;
  int64_t replayed = 0;
  int64_t on_stand_ins = 0;
  int64_t skipped = 0;
};

// Sets this process up for a mode, and returns the device to run on if there is one.
// For a child process only: it may initialise the device.
std::optional<c10::Device> enter_mode(const Capture& capture, Mode mode);

// Runs a trace's ops in order, in this process, and judges their failures.
// For each op in turn, call `prepare` and then `execute`; or call `run` once.
class Machine {
 public:
  Machine(const Capture& capture, const ReplayOptions& options, Depth depth, c10::Device target,
          Progress& progress);

  Outcome run();

  // Loads what was saved for the op.
  void prepare(size_t index);

  // Returns the failure if the op fails in a way that counts.
  std::optional<Failed> execute(size_t index);

  Memory& memory() { return memory_; }

  // Whether, just before this op, a storage turned out to differ from what the ops had left in it.
  [[nodiscard]] bool changed_from_outside(size_t op, uint32_t storage) const {
    return changed_from_outside_.contains({op, storage});
  }

 private:
  struct Suspicion {
    std::optional<Offence> offence;
    Certainty certainty = Certainty::kExact;
  };

  void load(size_t index, const Snapshot& snapshot);
  void plant(const Op& op, const Extremes& extremes);
  void repair(const ops::CheckedOperand& operand);
  at::Tensor element_at(const View& view, int64_t index);
  Suspicion check(const Op& op);
  std::optional<Failed> step(const Op& op);
  void skip(const Op& op);
  [[nodiscard]] bool same_device_type(const Op& op) const;
  [[nodiscard]] Certainty certainty_of_inputs(const Op& op) const;
  [[nodiscard]] Certainty certainty_of_results(const Op& op, Certainty inputs) const;
  [[nodiscard]] const cpu_forms::Form* form_for(const Op& op) const;
  c10::Stack launch(const Op& op);
  bool bind(const Value& recorded, const c10::IValue& result);
  void keep_results(const Op& op, const c10::Stack& results, Certainty certainty);
  std::optional<std::string> error_once_repaired(const Op& op);
  std::optional<Failed> judge(const Op& op, const std::string& message, Suspicion suspicion,
                              Certainty inputs);
  std::optional<Failed> judge_dead_device(const std::string& message, const Suspicion& suspicion,
                                          bool inputs_known);
  void leave_undecided(const std::string& reason);

  // The recorded ops had been through autograd already.
  c10::impl::ExcludeDispatchKeyGuard below_autograd_{
      c10::autograd_dispatch_keyset_with_ADInplaceOrView};
  const Capture& capture_;
  ReplayOptions options_;
  Depth depth_;
  c10::Device target_;
  Progress& progress_;
  Memory memory_;
  bool same_software_;
  bool device_suspected_;
  bool device_dead_ = false;
  std::string undecided_;
  std::set<std::pair<size_t, uint32_t>> changed_from_outside_;
  std::vector<View> planted_;
};

}  // namespace torchrepro::replayer
