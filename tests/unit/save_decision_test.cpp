#include "recorder/snapshots/save_decision.h"

#include <vector>

#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

constexpr int64_t kMiB = 1 << 20;

struct Row {
  const char* name;
  SaveFacts facts;
  SaveDecision expected;
};

TEST_CASE("each kind of read gets its decision") {
  using enum BudgetMode;
  using enum Priority;
  using enum SaveDecision;
  using enum TensorRole;
  const auto affordable = [](SaveFacts facts) {
    facts.is_affordable = true;
    return facts;
  };
  const auto large = [&](SaveFacts facts) {
    facts.in_large_model = true;
    return affordable(facts);
  };
  const std::vector<Row> rows = {
      {"a small model's weight", affordable({.role = kWeight}), kCopyNow},
      {"a weight beyond the budget", {.role = kWeight}, kLeaveOut},
      {"a batched weight", affordable({.role = kWeight, .is_batched = true, .is_trusted = true}),
       kUseBatchedCopy},
      {"a batched constant", affordable({.is_batched = true}), kCopyNow},
      {"a batched constant beyond the budget", {.is_batched = true}, kUseBatchedCopyUnverified},

      {"a large model's weight", large({.role = kWeight, .bytes = 4}), kLeaveOut},
      {"its optimizer state", large({.role = kUpdateState, .bytes = 4}), kLeaveOut},
      {"its weight on the host", large({.role = kWeight, .bytes = 257, .on_host = true}),
       kLeaveOut},
      {"its step count", large({.role = kUpdateState, .bytes = 256, .on_host = true}), kCopyNow},
      {"its running mean", large({.role = kOverwritten}), kCopyNow},
      {"its batched running mean",
       large({.role = kOverwritten, .is_batched = true, .is_trusted = true}), kUseBatchedCopy},
      {"its constant", large({.bytes = kMiB}), kCopyNow},
      {"its batch", large({.priority = kBatch, .role = kWeight}), kCopyNow},
      {"its checked operand", large({.priority = kCrossCheck, .role = kUpdateState}), kCopyNow},
      {"its dropout mask", large({.priority = kRandom, .bytes = kMiB}), kLeaveOut},
      {"its few random floats", large({.priority = kRandom, .bytes = 64}), kCopyNow},
      {"its random integers", large({.priority = kRandom, .bytes = kMiB, .is_integer = true}),
       kCopyNow},
      {"its weight after an error", large({.role = kWeight, .op_has_raised = true}), kCopyNow},
      {"its weight under --nan", large({.mode = kNanCheck, .role = kWeight}), kLeaveOut},
      {"its weight under --full", large({.mode = kUnlimited, .role = kWeight}), kCopyNow},
  };
  for (const auto& row : rows) {
    INFO(row.name);
    CHECK(decide_save(row.facts) == row.expected);
  }
}

}  // namespace
}  // namespace torchrepro::recorder
