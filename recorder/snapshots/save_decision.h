#pragma once

#include <cstdint>

#include "recorder/snapshots/budget.h"

// Decides what becomes of a tensor that an op reads and that the window has not computed. The Saver
// gathers the facts and acts on the decision. These functions have no state.
namespace torchrepro::recorder {

// Saving this many bytes of host memory costs no more than noting that they were left out.
constexpr int64_t kNegligibleBytes = 256;

// Up to this size, copying a whole storage costs no more than copying one view of it.
constexpr int64_t kSmallStorageBytes = 32 << 10;

// What a tensor is to the model.
enum class TensorRole : uint8_t {
  kOther,
  kWeight,       // Trained or frozen.
  kUpdateState,  // A gradient, optimizer state, or another input of a backward pass or optimizer.
  kOverwritten,  // A buffer that ops outside those update in place, such as a running mean.
};

struct SaveFacts {
  BudgetMode mode = BudgetMode::kDefault;
  Priority priority = Priority::kState;
  TensorRole role = TensorRole::kOther;
  int64_t bytes = 0;
  bool on_host = false;
  bool is_integer = false;
  bool in_large_model = false;  // The window runs a model that is known to be large.
  bool op_has_raised = false;
  bool is_batched = false;  // The batched copy holds the bytes, and no op has written them since.
  bool is_trusted = false;  // No kernel that the hook cannot see is expected to write the bytes.
  bool is_affordable = false;  // The budget and the journal have room for a single copy.
};

enum class SaveDecision : uint8_t {
  kCopyNow,
  kUseBatchedCopy,
  kUseBatchedCopyUnverified,
  kLeaveOut,
};

// Returns whether the tensor is left out because the model is large. The answer does not depend on
// the batched copy or on the budget.
bool is_skipped_in_large_model(const SaveFacts& facts);

SaveDecision decide_save(const SaveFacts& facts);

}  // namespace torchrepro::recorder
