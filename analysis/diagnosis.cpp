#include "analysis/diagnosis.h"

#include <algorithm>
#include <cmath>

#include "analysis/nan/birth.h"
#include "analysis/samples/fault.h"
#include "base/debug_log.h"

namespace torchrepro {
namespace {

constexpr double kQuickTimeout = 60;
constexpr double kQuickSecondsForRecomputing = 15;
constexpr double kSecondsForRecomputing = 120;

std::optional<Failed> birth_of_bad_element(const Capture& capture, const Failed& failure,
                                           const ReplayOptions& options) {
  const auto operand = operand_of(capture, failure);
  if (!operand || std::isfinite(as_real(failure.bad_element->value))) return std::nullopt;
  return find_birth(capture, *failure.op, operand->view, failure.bad_element->position,
                    options.in_mode(Mode::kCpu));
}

bool may_come_from_a_kernel(const Capture& capture, const Origin& origin) {
  return origin.kind == Origin::Kind::kUnknown ||
         std::ranges::any_of(origin.changed_by, [&](size_t op) {
           return !device_of(capture, capture.ops[op]).is_cpu();
         });
}

Diagnosis look_into(const Capture& capture, const ReplayOptions& options, Replay replay,
                    Depth depth) {
  Diagnosis diagnosis = diagnosis_of(capture, options.mode, std::move(replay));
  if (const Failed* failure = diagnosis.replay.failure()) {
    const bool quick = depth == Depth::kMoves;
    diagnosis.origin = find_origin(capture, *failure, options, depth);
    if (may_come_from_a_kernel(capture, diagnosis.origin)) {
      ReplayOptions bounded = options;
      bounded.timeout =
          std::min(options.timeout, quick ? kQuickSecondsForRecomputing : kSecondsForRecomputing);
      diagnosis.recomputation = recompute_bad_value(capture, *failure, bounded);
    }
    if (diagnosis.recomputation.divergence) {
      diagnosis.origin = {};  // The data that went into the op is not to blame.
    } else if (!quick) {
      diagnosis.birth = birth_of_bad_element(capture, *failure, options);
    }
  }
  add_fault(capture, diagnosis);
  diagnosis.advice = choose_advice(capture, diagnosis);
  return diagnosis;
}

}  // namespace

Diagnosis diagnosis_of(const Capture& capture, Mode mode, Replay replay) {
  return {mode, std::move(replay), examine_job_end(capture)};
}

Diagnosis diagnose(const Capture& capture, const ReplayOptions& options) {
  debug_log("diagnosing {} ops in mode {}", capture.ops.size(), name_of(options.mode));
  return look_into(capture, options, replay_to_cause(capture, options), Depth::kKnown);
}

Diagnosis diagnose_quickly(const Capture& capture, const ReplayOptions& options, Replay replay) {
  return look_into(capture, options, std::move(replay), Depth::kMoves);
}

Diagnosis diagnose_quickly(const Capture& capture) {
  const ReplayOptions options{.quiet = true, .timeout = kQuickTimeout};
  if (find_alarm(capture)) return diagnose(capture, options);
  debug_log("diagnosing {} ops from their saved operands", capture.ops.size());
  return diagnose_quickly(capture, options, replay(capture, options, Depth::kMoves));
}

}  // namespace torchrepro
