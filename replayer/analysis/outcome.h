#pragma once

#include <string>
#include <variant>

#include "pytorch/ops/checks.h"
#include "replayer/analysis/faults/kernel_fault.h"
#include "replayer/engine/bad_element.h"
#include "replayer/engine/certainty.h"

// The results of a replay, as plain values. The analyses produce them in child processes, and
// replayer/report/ and the minimizer read them.
namespace torchrepro {

// Describes a NaN or an inf that reached a value that matters, such as the loss. `position` and
// `count` refer to one tensor of the failure's op.
struct NonFinite {
  enum class Source : uint8_t {
    kUntraced,  // The op is a NaN check, and the op that produced the value has not been found.
    kMade,      // The op produced the value.
    // The value came with the batch or an older tensor, and the op is the first to compute with it.
    kAlreadyInInput,
    kReceived,  // The op is a collective, and received the value from another rank.
  };

  Source source = Source::kUntraced;
  double value = 0;
  // Indexes the op's writes for kMade and kReceived, and the op's reads otherwise.
  size_t tensor = 0;
  Shape position;
  int64_t count = 0;
  // Lists, for an elementwise op, each argument's name and its element at `position`.
  std::vector<std::pair<std::string, double>> operands;
  // Lists the later ops that carried the value to where it was noticed, in order.
  std::vector<size_t> spread_by;
  // Holds the inf that the op turned into a NaN, such as a mask's -inf.
  std::optional<double> made_from;
};

struct Passed {};

struct Failed {
  std::optional<size_t> op;  // Absent if a device reported the error asynchronously.
  std::string message;       // The kernel's error, or torchrepro's text if there is none.
  std::optional<BadElement> bad_element;
  // The certainty of the values that the failure depends on.
  Certainty certainty = Certainty::kExact;
  // The kernel crashed, or might crash on the bad element, instead of raising an error. torchrepro
  // wrote the message.
  bool may_crash = false;
  std::optional<NonFinite> non_finite;
  bool unnoticed = false;  // The job's kernel accepted the bad element, and the job continued.
  ErrorKind error_kind = ErrorKind::kOther;
  std::optional<KernelFault> fault;  // Set if the op's kernel faulted, and no known rule says why.
};

struct Inconclusive {
  // Where a reason has a `detail`, its comment says what the detail holds.
  enum class Reason : uint8_t {
    kNoGpu,
    kKilled,                 // The signal's name.
    kCrashedOnDevice,        // The signal's name.
    kCrashedOnPlaceholders,  // The signal's name.
    kTimedOut,               // The timeout in seconds.
    kOutOfMemory,
    kError,                      // The error that stopped the replay, or kept an op from running.
    kOperandNotSaved,            // The operand's name.
    kInputsNotSaved,             // The inputs of the op that raised in the job are unknown.
    kDifferentError,             // The op's error.
    kDeviceFaultOnPlaceholders,  // The device's error.
    kNonFiniteNotSaved,          // The tensors that the NaN check reads are unknown.
    kNanFromUnsaved,             // The NaN or inf, as text.
    kNanNotRepeated,             // The NaN or inf, as text.
    kNanOlderThanTrace,
    kNanNotTraced,     // The NaN check's message.
    kNotShownByOneOp,  // The failure's message.
    kNotCutOut,
    kNeverReached,  // The error of an op that the job's device did not run.
  };

  Reason reason = Reason::kError;
  std::optional<size_t> op;
  std::string detail;
  bool reached_end = false;  // No op failed, but some could not be checked or run.
};

using Outcome = std::variant<Passed, Failed, Inconclusive>;

struct Replay {
  Outcome outcome;
  std::string device_type = "cpu";
  int64_t ops_replayed = 0;
  int64_t ops_on_placeholders = 0;
  int64_t ops_skipped = 0;
  // The failure was found while the job was recorded, and this replay has not repeated it.
  bool is_from_recording = false;

  [[nodiscard]] const Failed* failure() const { return std::get_if<Failed>(&outcome); }
  [[nodiscard]] const Inconclusive* inconclusive() const {
    return std::get_if<Inconclusive>(&outcome);
  }
  [[nodiscard]] bool passed() const { return std::holds_alternative<Passed>(outcome); }
  [[nodiscard]] bool lacks_gpu() const {
    return inconclusive() != nullptr && inconclusive()->reason == Inconclusive::Reason::kNoGpu;
  }
};

// Returns the checked operand that holds the failure's bad element, or nullopt if the failure has
// no bad element.
inline std::optional<ops::CheckedOperand> operand_of(const Capture& capture,
                                                     const Failed& failure) {
  if (!failure.op || !failure.bad_element) return std::nullopt;
  return ops::checked_operands(capture, capture.ops[*failure.op]).at(failure.bad_element->operand);
}

}  // namespace torchrepro
