#pragma once

#include <ATen/core/stack.h>

#include "pytorch/ops/checks.h"
#include "replayer/engine/bad_element.h"
#include "replayer/engine/certainty.h"

// What an interpreter tells of its work. It states facts and judges none: each analysis is an
// observer that does. Every call comes from the interpreter's thread, which waits for it, so an
// observer may read and change the interpreter's memory.
namespace torchrepro::replayer {

// An op, and what the interpreter knew of it just before it ran.
struct Call {
  size_t op = 0;
  Certainty inputs = Certainty::kMissing;
  std::optional<BadElement> bad_element;
  Certainty of_bad_element = Certainty::kExact;
  bool unnoticed = false;  // The job's kernel took the bad element without an error.
};

enum class Skip : uint8_t {
  kNeverRun,       // A collective, a custom op, or an op whose error the job caught.
  kTooDeep,        // Beyond the replay's Depth.
  kUnsafe,         // It has a bad element that the CPU's kernel does not check.
  kCannotBeCalled  // This torch cannot call it as it was recorded.
};

// For each op: `diverged` for some snapshots, and `loaded`. If the op is then stepped: `starting`,
// `unchecked` for some operands, and one of `ran`, `raised` and `skipped`.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  // The job saved other bytes than the replay holds, although those were exact. Either a kernel
  // returned a wrong value, or something that was not recorded wrote there.
  virtual void diverged(size_t /*op*/, const View& /*view*/) {}

  // What was saved for the op is in memory.
  virtual void loaded(size_t /*op*/) {}

  virtual void starting(size_t /*op*/) {}

  // The operand may have been bad in the job, and was not saved.
  virtual void unchecked(size_t /*op*/, const ops::CheckedOperand& /*operand*/) {}

  // Its results are in memory.
  virtual void ran(const Call& /*call*/, const torch::jit::Stack& /*results*/) {}

  // After either of these, all that the op writes is unknown.
  virtual void raised(const Call& /*call*/, const std::string& /*message*/) {}
  virtual void skipped(const Call& /*call*/, Skip /*why*/, const std::string& /*detail*/) {}

  // Ends Interpreter::run.
  [[nodiscard]] virtual bool is_done() const { return false; }
};

}  // namespace torchrepro::replayer
