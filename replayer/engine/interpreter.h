#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include "replayer/engine/ancestry.h"
#include "replayer/engine/launcher.h"
#include "replayer/engine/observer.h"
#include "replayer/engine/operand_checker.h"

namespace torchrepro::replayer {

// Records how far a replay has come. It holds no pointers, so that it can lie in shared memory
// where the parent process reads it after a crash.
struct Progress {
  size_t op = 0;
  bool in_kernel = false;
  bool inputs_known = false;
  int64_t replayed = 0;
  int64_t on_placeholders = 0;
  int64_t skipped = 0;
};

// Returns true if the error is a failed allocation, in torchrepro's code or in a kernel.
bool is_lack_of_memory(const std::exception& error);

// Runs a trace's ops in order, and reports each event to an observer. The interpreter draws no
// conclusion about the job's failure, and continues after an op that raises. A kernel may crash, so
// use the interpreter only in a child process, on one thread, after enter_mode.
class Interpreter {
 public:
  // `target` replaces the job's accelerators. If `progress` is null, the interpreter keeps a
  // private Progress.
  Interpreter(const Capture& capture, const ReplayOptions& options, Depth depth, c10::Device target,
              Observer& observer, Progress* progress = nullptr);

  // Runs every op, or stops early when the observer's is_done returns true.
  void run();

  // Runs the ops that `last` may depend on, and loads what was saved for `last` itself.
  void run_up_to(size_t last, Weights weights = Weights::kAsSaved);

  // These calls drive the interpreter one op at a time. For each op in trace order, call `load` to
  // restore the op's snapshots. Then call `execute` to run the op, or `invalidate_outputs` to leave
  // it out. Finally call `release`, unless the op's tensors are still needed.
  void load(size_t index);
  void execute(size_t index);
  void invalidate_outputs(size_t index);
  void release(size_t index);

  // Runs the op on the current contents of the memory, without notifying the observer. Returns
  // false if the op raises or cannot be called. Throws std::bad_alloc if the op runs out of memory.
  bool run_again(size_t index);

  // Fills the op's checked operands with valid values, and runs the op without notifying the
  // observer. Returns the op's error message, or nullopt if the op then succeeds.
  std::optional<std::string> error_with_valid_operands(size_t index);

  Memory& memory() { return memory_; }
  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] Execution execution_of(const Op& op) const { return launcher_.execution_of(op); }

 private:
  [[nodiscard]] bool is_current(size_t index) const { return index + 1 == ops_loaded_; }
  void load_snapshot(size_t index, const Snapshot& snapshot);
  Call check_operands(size_t index);
  [[nodiscard]] bool is_within_depth(const Call& call) const;
  [[nodiscard]] bool is_unsafe(const Call& call) const;
  void launch(const Call& call);
  void skip(const Call& call, Skip why, const std::string& detail = "");

  // Ops were recorded below autograd, so they are replayed below autograd too.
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
  size_t first_executable_ = 0;  // Every earlier op has been executed, left out or released.
};

}  // namespace torchrepro::replayer
