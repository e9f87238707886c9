#pragma once

#include <string>
#include <variant>

#include "pytorch/ops/checks.h"
#include "replayer/engine/bad_element.h"
#include "replayer/engine/certainty.h"

// What a replay finds, as plain values. The analyses make them, and report/ puts them into words.
namespace torchrepro {

// A NaN or inf that has done harm. Its position and count are within one tensor of the op.
struct NonFinite {
  enum class Source : uint8_t {
    kUntraced,        // The op is the recorder's alarm: the birth has not been found.
    kMade,            // By the op.
    kAlreadyInInput,  // From the batch or an older tensor, and the op is the first to compute with
                      // it.
    kReceived,        // From another rank, through the op.
  };

  Source source = Source::kUntraced;
  double value = 0;
  size_t tensor = 0;  // An index into what the op writes if made or received, else into its reads.
  Shape position;
  int64_t count = 0;
  // For an elementwise op, the element of each argument that gave it.
  std::vector<std::pair<std::string, double>> operands;
  std::vector<size_t> spread_by;    // The ops between this one and the alarm, in order.
  std::optional<double> made_from;  // The inf, such as a mask's, that the op turned into a NaN.
};

struct Passed {};

struct Failed {
  std::optional<size_t> op;  // Unknown if a device reported it some time later.
  std::string message;       // The kernel's error, or ours where it gives none.
  std::optional<BadElement> bad_element;
  Certainty certainty = Certainty::kExact;  // Of the values that decided it.
  bool may_crash = false;  // The kernel gives no error of its own, so the message is ours.
  std::optional<NonFinite> non_finite;
  bool unnoticed = false;  // The job's kernel took the bad element, and the job went on.
  ErrorKind error_kind = ErrorKind::kOther;
};

struct Inconclusive {
  // Each comment says what `detail` holds.
  enum class Reason : uint8_t {
    kNoGpu,
    kKilled,                 // The signal.
    kCrashedOnDevice,        // The signal.
    kCrashedOnPlaceholders,  // The signal.
    kTimedOut,               // The seconds.
    kOutOfMemory,
    kError,                // What stopped the replay, or what kept an op from being called.
    kOperandNotSaved,      // The operand's name.
    kInputsNotSaved,       // Those of the op that raised in the job.
    kDifferentError,       // The op's error.
    kFaultOnPlaceholders,  // The device's error.
    kNonFiniteNotSaved,    // The values behind the alarm of `--nan`.
    kNanFromUnsaved,       // The value.
    kNanNotRepeated,       // The value.
    kNanOlderThanTrace,
    kNanNotTraced,     // The alarm's message.
    kNotShownByOneOp,  // The failure's message.
    kNotCutOut,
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
  int64_t ops_on_stand_ins = 0;
  int64_t ops_skipped = 0;

  [[nodiscard]] const Failed* failure() const { return std::get_if<Failed>(&outcome); }
  [[nodiscard]] const Inconclusive* doubt() const { return std::get_if<Inconclusive>(&outcome); }
  [[nodiscard]] bool passed() const { return std::holds_alternative<Passed>(outcome); }
  [[nodiscard]] bool lacks_gpu() const {
    return doubt() != nullptr && doubt()->reason == Inconclusive::Reason::kNoGpu;
  }
};

// The operand that holds a failure's bad element, if it has one.
inline std::optional<ops::CheckedOperand> operand_of(const Capture& capture,
                                                     const Failed& failure) {
  if (!failure.op || !failure.bad_element) return std::nullopt;
  return ops::checked_operands(capture, capture.ops[*failure.op]).at(failure.bad_element->operand);
}

}  // namespace torchrepro
