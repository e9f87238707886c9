#pragma once

#include <ATen/core/stack.h>

#include "pytorch/ops/checks.h"
#include "replayer/engine/bad_element.h"
#include "replayer/engine/certainty.h"

// The interface through which an Interpreter reports what happens in a replay. Each analysis is an
// observer that draws its own conclusions from these events. The interpreter makes every call on
// its own thread and waits for the call to return, so an observer may read and change the
// interpreter's memory.
namespace torchrepro::replayer {

// Describes an op with what the interpreter knew just before it ran the op.
struct Call {
  size_t op = 0;
  Certainty inputs = Certainty::kMissing;
  std::optional<BadElement> bad_element;
  Certainty bad_element_certainty = Certainty::kExact;
  bool unnoticed = false;  // The job's kernel accepted the bad element without an error.
};

// Says why the interpreter did not run an op.
enum class Skip : uint8_t {
  kNeverRun,       // A collective, a custom op, or an op whose error the job caught.
  kTooDeep,        // The replay's Depth excludes the op.
  kUnsafe,         // The op has a bad element that the CPU kernel does not check for.
  kCannotBeCalled  // The running torch cannot call the op as it was recorded.
};

// For each op, the interpreter calls `diverged` zero or more times, and then `loaded`. If the op is
// executed, it then calls `starting`, `unchecked` zero or more times, and exactly one of `ran`,
// `raised` and `skipped`.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  // Reports that a snapshot differs from bytes that the replay held as exact. Either a kernel
  // returned a wrong value, or code that was not recorded wrote to the view.
  virtual void diverged(size_t /*op*/, const View& /*view*/) {}

  // Reports that the op's snapshots are in memory.
  virtual void loaded(size_t /*op*/) {}

  virtual void starting(size_t /*op*/) {}

  // Reports a checked operand that may have been bad in the job, but whose values are unknown.
  virtual void unchecked(size_t /*op*/, const ops::CheckedOperand& /*operand*/) {}

  // Reports that the op has returned, and that its results are in memory.
  virtual void ran(const Call& /*call*/, const torch::jit::Stack& /*results*/) {}

  // After `raised` or `skipped`, every tensor that the op writes is unknown.
  virtual void raised(const Call& /*call*/, const std::string& /*message*/) {}
  virtual void skipped(const Call& /*call*/, Skip /*why*/, const std::string& /*detail*/) {}

  // Interpreter::run stops as soon as this returns true.
  [[nodiscard]] virtual bool is_done() const { return false; }
};

}  // namespace torchrepro::replayer
