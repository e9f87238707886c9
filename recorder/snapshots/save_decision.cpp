#include "recorder/snapshots/save_decision.h"

namespace torchrepro::recorder {

bool is_skipped_in_large_model(const SaveFacts& facts) {
  if (!facts.in_large_model || facts.mode == BudgetMode::kUnlimited || facts.op_has_raised ||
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
  if (facts.is_affordable && !is_skipped_in_large_model(facts)) return SaveDecision::kCopyNow;
  return facts.is_batched ? SaveDecision::kUseBatchedCopyUnverified : SaveDecision::kLeaveOut;
}

}  // namespace torchrepro::recorder
