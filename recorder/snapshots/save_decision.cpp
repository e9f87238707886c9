#include "recorder/snapshots/save_decision.h"

namespace torchrepro::recorder {
namespace {

// `--nan` defers saves only beyond this many bytes, so a small model needs no reads after the
// failure.
constexpr int64_t kMostNotDeferred = 2 << 20;

bool is_deferred(const SaveFacts& facts) {
  return facts.mode == BudgetMode::kNanCheck && facts.is_deferrable &&
         facts.not_deferred + facts.bytes > kMostNotDeferred;
}

}  // namespace

bool is_skipped_in_large_model(const SaveFacts& facts) {
  if (!facts.in_large_model || facts.mode != BudgetMode::kDefault || facts.op_has_raised ||
      facts.priority < Priority::kState || (facts.on_host && facts.bytes <= kNegligibleBytes)) {
    return false;
  }
  // Dropout's masks are of no use without the weights, but random integers may become indices.
  const bool is_noise =
      facts.priority == Priority::kRandom && !facts.is_integer && facts.bytes > kSmallStorageBytes;
  return is_noise || facts.role == TensorRole::kWeight || facts.role == TensorRole::kUpdateState;
}

SaveDecision decide_save(const SaveFacts& facts) {
  if (facts.is_batched && facts.is_trusted) return SaveDecision::kUseBatchedCopy;
  if (facts.is_affordable && !is_skipped_in_large_model(facts))
    return is_deferred(facts) ? SaveDecision::kDefer : SaveDecision::kCopyNow;
  return facts.is_batched ? SaveDecision::kUseBatchedCopyUnverified : SaveDecision::kLeaveOut;
}

}  // namespace torchrepro::recorder
