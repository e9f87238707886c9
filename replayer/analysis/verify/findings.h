#pragma once

#include <array>

#include "replayer/analysis/outcome.h"

// What `verify` finds, as plain values.
namespace torchrepro {

// One tensor that an op writes: an argument or a result, or an item of one that is a list.
struct OutputId {
  size_t op = 0;
  bool in_argument = false;
  size_t slot = 0;
  std::optional<size_t> item;

  bool operator==(const OutputId&) const = default;
};

// How one tensor differs from the same in float64.
struct Difference {
  OutputId output;
  Shape position;  // Of the element that differs most.
  double found = 0;
  double expected = 0;
  double error = 0;
  double allowed = 0;
  int64_t count = 0;  // The elements that differ by more than is allowed.
  int64_t elements = 0;
};

// Why an op was not judged.
enum class SkipReason : uint8_t {
  kInputsUnknown,
  kRandom,
  kNotRun,         // A custom op or a collective, or it raised an error.
  kNoReference,    // The CPU cannot run it in float64.
  kNotComparable,  // See ops::Accuracy.
  kSensitive,      // Rounding alone changes its result too much.
};

// Why `verify` has not seen the whole of a step, although it came to the capture's end.
enum class CoverageGap : uint8_t {
  kOpsDropped,      // The journal was full.
  kOpaqueLaunch,    // The job ran kernels that are no ops, as Triton's are.
  kNoBackwardPass,  // The capture has an optimizer's ops, and not what they follow from.
  kNoForwardPass,
  kInputsUnknown,
  kMostSkipped,
};

struct Verification {
  std::optional<Difference> wrong;
  std::vector<size_t> compiled_ops;     // The fewest found that give it when they are compiled.
  std::vector<Difference> near_misses;  // The closest first.
  int64_t checked = 0;
  std::array<int64_t, 6> unjudged{};  // By the reason.
  std::optional<Inconclusive> doubt;  // Why it did not come to the end.
  std::string device_type = "cpu";
  bool compiled = false;
  std::optional<CoverageGap> gap;

  [[nodiscard]] int64_t count_of(SkipReason why) const {
    return unjudged.at(static_cast<size_t>(why));
  }
  [[nodiscard]] int64_t skipped() const {
    int64_t all = 0;
    for (const int64_t count : unjudged) all += count;
    return all;
  }
  [[nodiscard]] bool passed() const { return !wrong && !doubt && !gap && checked > 0; }

  // Keeps the difference if it is among the closest to what is allowed.
  void note_near_miss(const Difference& difference);
};

// The result of comparing the outputs of some ops: the one that is furthest off, or why none could
// be compared.
using Comparison = std::variant<Difference, SkipReason>;

inline const Difference* wrong_in(const Comparison& comparison) {
  const auto* difference = std::get_if<Difference>(&comparison);
  return difference != nullptr && difference->count > 0 ? difference : nullptr;
}

// "_softmax returns wrong values"
std::string wrong_value_message(const Capture& capture, const Difference& wrong);

}  // namespace torchrepro
