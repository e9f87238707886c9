#pragma once

#include "formats/trace.h"

// The table of ops by which the recorder finds and follows a job's loss, without a hook in Python.
// The table is constant, so any thread may read it.
namespace torchrepro::ops {

// The argument `name` of a NaN check (see kNanCheck) whose tensor is BatchNorm's running variance.
constexpr std::string_view kNonFiniteStatistics = "a running variance";

// The recorder adds this view op to the trace to point out a loss that no recorded op identifies.
constexpr const char* kViewOfLoss = "aten::alias";

// What an op does that matters for the loss. `argument` and `second` are the fields of LossOp.
enum class LossRole : uint8_t {
  kNone,
  kComputes,        // Computes a loss, which is its first result.
  kStartsBackward,  // Autograd calls it on the loss. Unlike users, autograd passes `second`.
  kScales,          // Multiplies `argument` by `second`, as a loss scaler does.
  kDivides,         // Divides `argument`, as when a summed loss becomes a mean.
  // Compares values. Selecting by its result keeps the best values, and is no filter for NaNs.
  kCompares,
  // Can drop a NaN that went into `argument`, or into any argument if `argument` is not set.
  kReplaces,
  kUpdatesStatistics,  // Updates the running variance `argument`, unless `second` is false.
  kUnscales,           // GradScaler looks for a NaN or an inf among the gradients in `argument`.
  kUpdatesScale,  // Updates GradScaler's scale `argument`. `second` says if the step was skipped.
  kReadsValue,    // Reads a value, so the host has waited for the device when it returns.
};

// An op's role, with the indices of the parameters that the role refers to.
struct LossOp {
  LossRole role = LossRole::kNone;
  std::optional<size_t> argument;
  std::optional<size_t> second;
};

// Returns the role kNone for an op that is not in the table.
LossOp loss_op_of(const Operator& op);

}  // namespace torchrepro::ops
