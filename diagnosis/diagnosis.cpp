#include "diagnosis/diagnosis.h"

#include <cmath>
#include <set>

#include "diagnosis/birth.h"

namespace torchrepro {
namespace {

constexpr double kQuickTimeout = 60;

std::optional<Failed> birth_of_offence(const Capture& capture, const Failed& failure,
                                       ReplayOptions options) {
  const auto operand = operand_of(capture, failure);
  const auto* value = failure.offence ? std::get_if<double>(&failure.offence->value) : nullptr;
  if (!operand || value == nullptr || std::isfinite(*value)) return std::nullopt;
  options.mode = Mode::kCpu;
  return find_birth(capture, *failure.op, operand->view, failure.offence->position, options);
}

Diagnosis with_origin(const Capture& capture, const ReplayOptions& options, Replay replay,
                      Depth depth) {
  Diagnosis diagnosis{options.mode, std::move(replay)};
  if (const Failed* failure = diagnosis.replay.failure()) {
    diagnosis.origin = find_origin(capture, *failure, options, depth);
    if (depth > Depth::kMoves) diagnosis.birth = birth_of_offence(capture, *failure, options);
  }
  return diagnosis;
}

}  // namespace

Diagnosis diagnose(const Capture& capture, const ReplayOptions& options) {
  return with_origin(capture, options, replay_to_cause(capture, options), Depth::kKnown);
}

Diagnosis diagnose_quickly(const Capture& capture) {
  const ReplayOptions options{.quiet = true, .timeout = kQuickTimeout};
  if (find_alarm(capture)) return diagnose(capture, options);
  return with_origin(capture, options, replay(capture, options, Depth::kMoves), Depth::kMoves);
}

std::optional<ops::CheckedOperand> operand_of(const Capture& capture, const Failed& failure) {
  if (!failure.op || !failure.offence) return std::nullopt;
  return ops::checked_operands(capture, capture.ops[*failure.op]).at(failure.offence->operand);
}

const Op* last_op_of_job(const Capture& capture) {
  for (const auto& op : capture.ops) {
    if (op.ending == Ending::kRaised || op.ending == Ending::kUnfinished) return &op;
  }
  return nullptr;
}

SavedBytes count_saved(const Capture& capture) {
  SavedBytes count;
  std::set<std::pair<uint32_t, int64_t>> seen;
  for (const auto& op : capture.ops) {
    for (const auto& snapshot : op.snapshots) {
      count.saved += snapshot.bytes.size();
      if (!snapshot.bytes.empty() || snapshot.kind == SnapshotKind::kDerived) continue;
      // A weight is left out once in each step, and is still one tensor.
      if (!seen.emplace(snapshot.view.storage, extent(snapshot.view).begin).second) continue;
      count.unsaved += byte_count(snapshot.view);
      ++count.unsaved_tensors;
    }
  }
  return count;
}

}  // namespace torchrepro
