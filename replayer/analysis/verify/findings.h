#pragma once

#include <array>

#include "replayer/analysis/outcome.h"

// The results of `verify`, as plain values. A child process produces them, and replayer/report/ and
// the minimizer read them.
namespace torchrepro {

// Identifies one tensor that an op writes: an argument, a result, or an item of a list in either
// place.
struct OutputId {
  size_t op = 0;
  bool in_argument = false;
  size_t slot = 0;
  std::optional<size_t> item;

  bool operator==(const OutputId&) const = default;
};

// Describes how one output differs from the float64 reference.
struct Difference {
  OutputId output;
  Shape position;  // The position of the element that differs most.
  double found = 0;
  double expected = 0;
  double error = 0;
  double allowed = 0;
  int64_t count = 0;  // The number of elements whose error exceeds `allowed`.
  int64_t elements = 0;

  [[nodiscard]] double share_of_allowed() const { return allowed > 0 ? error / allowed : 0; }
};

// An error above this share of its tolerance is a near miss.
constexpr double kNearMiss = 0.25;

// Says why an op was not compared with the reference.
enum class SkipReason : uint8_t {
  kInputsUnknown,
  kRandom,
  kNotRun,         // The op is a custom op or a collective, or it raised an error.
  kNoReference,    // The CPU cannot run the op in float64.
  kNotComparable,  // See ops::Accuracy.
  kSensitive,      // Rounding alone changes the op's result too much.
};

// Says why `verify` has not seen a whole step, although it reached the end of the capture.
enum class CoverageGap : uint8_t {
  kOpsDropped,      // The journal was full.
  kOpaqueLaunch,    // The job launched kernels whose ops are unknown, such as Triton's.
  kNoBackwardPass,  // The capture has an optimizer's ops, but no backward pass.
  kNoForwardPass,
  kInputsUnknown,
  kMostSkipped,
};

struct Verification {
  std::optional<Difference> wrong;
  // The smallest set of ops that was found to give the wrong value when compiled.
  std::vector<size_t> compiled_ops;
  std::vector<Difference> near_misses;  // Sorted with the closest to the tolerance first.
  int64_t checked = 0;
  // Of the checked ops, these were compared only with float64 on their own device.
  int64_t checked_on_device = 0;
  int64_t sampled = 0;  // Of the checked ops, these had only a sample of their lists compared.
  std::array<int64_t, 6> skip_counts{};  // Counts the skipped ops, indexed by SkipReason.
  // Says why the check did not finish, or why it cannot be trusted.
  std::optional<Inconclusive> inconclusive;
  std::string device_type = "cpu";
  bool compiled = false;
  std::optional<CoverageGap> gap;

  [[nodiscard]] int64_t count_of(SkipReason why) const {
    return skip_counts.at(static_cast<size_t>(why));
  }
  [[nodiscard]] int64_t skipped() const {
    int64_t all = 0;
    for (const int64_t count : skip_counts) all += count;
    return all;
  }
  [[nodiscard]] bool passed() const { return !wrong && !inconclusive && !gap && checked > 0; }

  // Adds the difference to `near_misses` if it is among the closest to its tolerance.
  void note_near_miss(const Difference& difference);
};

// The result of comparing a case's outputs with the reference: the worst difference, or the reason
// why no output could be compared.
using Comparison = std::variant<Difference, SkipReason>;

// Returns the difference if it exceeds its tolerance, and otherwise null.
inline const Difference* wrong_in(const Comparison& comparison) {
  const auto* difference = std::get_if<Difference>(&comparison);
  return difference != nullptr && difference->count > 0 ? difference : nullptr;
}

// Replaces `closest` with `other`, if `other` is a difference that comes closer to its tolerance.
void keep_closer(Comparison& closest, Comparison other);

// Returns, for example, "_softmax returns wrong values".
std::string wrong_value_message(const Capture& capture, const Difference& wrong);

}  // namespace torchrepro
