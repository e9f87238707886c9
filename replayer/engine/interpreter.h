#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include "replayer/engine/ancestry.h"
#include "replayer/engine/launcher.h"
#include "replayer/engine/observer.h"
#include "replayer/engine/operand_checker.h"

namespace torchrepro::replayer {

// How far a replay has come. It may lie in memory that outlives a crash, so it holds no pointer.
struct Progress {
  size_t op = 0;
  bool in_kernel = false;
  bool inputs_known = false;
  int64_t replayed = 0;
  int64_t on_placeholders = 0;
  int64_t skipped = 0;
};

// Whether an allocation has failed, in our code or in a kernel.
bool is_lack_of_memory(const std::exception& error);

// Runs a trace's ops in order, and tells an observer what happens. It decides nothing about the
// job's failure, and goes on after an op that raises. Use it on one thread of a child process,
// after enter_mode: a kernel may crash.
class Interpreter {
 public:
  // `target` takes the place of the job's accelerators. Without `progress`, it keeps its own.
  Interpreter(const Capture& capture, const ReplayOptions& options, Depth depth, c10::Device target,
              Observer& observer, Progress* progress = nullptr);

  // Every op, until the observer is done.
  void run();

  // Runs the ops that `last` may depend on, and loads what was saved for `last` itself.
  void run_up_to(size_t last, Weights weights = Weights::kAsSaved);

  // The parts of those two. For each op in turn, call `load`, then `step` or `pass_over`, and then
  // `release` unless the op's tensors are still needed.
  void load(size_t index);
  void step(size_t index);
  void pass_over(size_t index);
  void release(size_t index) { memory_.release_after(index); }

  // Extra runs for an analysis, which are not reported to the observer. The first runs the op on
  // whatever the memory holds now, and returns false if it does not run, but throws std::bad_alloc
  // if memory is what it lacks. The second fills its checked operands with valid values first, and
  // returns the error that is left.
  bool run_again(size_t index);
  std::optional<std::string> error_with_valid_operands(size_t index);

  Memory& memory() { return memory_; }
  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] Execution execution_of(const Op& op) const { return launcher_.execution_of(op); }

 private:
  void load_snapshot(size_t index, const Snapshot& snapshot);
  Call check_operands(size_t index);
  [[nodiscard]] bool is_within_depth(const Call& call) const;
  [[nodiscard]] bool is_unsafe(const Call& call) const;
  void launch(const Call& call);
  void skip(const Call& call, Skip why, const std::string& detail = "");

  // The recorded ops had been through autograd already.
  c10::impl::ExcludeDispatchKeyGuard below_autograd_{
      c10::autograd_dispatch_keyset_with_ADInplaceOrView};
  const Capture& capture_;
  ReplayOptions options_;
  Depth depth_;
  c10::Device target_;
  Observer& observer_;
  Progress own_progress_;
  Progress& progress_;
  Memory memory_;
  OperandChecker checker_;
  Launcher launcher_;
  size_t ops_loaded_ = 0;
};

}  // namespace torchrepro::replayer
