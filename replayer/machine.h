#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <set>

#include "replayer/ancestry.h"
#include "replayer/checker.h"
#include "replayer/launcher.h"

namespace torchrepro::replayer {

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
// For a child process only: it confines the process, and may initialise the device.
std::optional<c10::Device> enter_mode(const Capture& capture, const ReplayOptions& options);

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

  // The same, but keeps the storages that no later op uses.
  std::optional<Failed> step(size_t index);

  // Prepares each op up to `last`, and has `run` step those before it that it may depend on.
  // `loaded` sees every op that was prepared.
  using Visit = std::function<void(size_t op)>;
  void lead_up_to(size_t last, const Visit& run, const Visit& loaded = {},
                  Weights weights = Weights::kAsSaved);

  // Runs the op on whatever the memory holds now, and judges nothing. False if it does not run.
  bool run_again(size_t index);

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
  Suspicion check(const Op& op);
  std::optional<Failed> check_alarm(const Op& op);
  void skip(const Op& op);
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
  Checker checker_;
  Launcher launcher_;
  bool device_suspected_;
  bool device_dead_ = false;
  std::string undecided_;
  std::set<std::pair<size_t, uint32_t>> changed_from_outside_;
};

}  // namespace torchrepro::replayer
