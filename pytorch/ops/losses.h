#pragma once

#include "formats/trace.h"

// The ops through which the recorder can follow a job's loss, with no hook in Python.
namespace torchrepro::ops {

// The argument `name` of an alarm's entry for running statistics.
constexpr std::string_view kNonFiniteStatistics = "a running variance";

// The view op that the recorder enters for a loss that no other op shows to be one.
constexpr const char* kViewOfLoss = "aten::alias";

enum class LossRole : uint8_t {
  kNone,
  kComputes,           // A loss function. Its first result is the loss.
  kStartsBackward,     // Autograd calls it on the loss, and passes `second`, as users do not.
  kScales,             // It multiplies `argument` by `second`, as a loss scaler does.
  kDivides,            // It divides `argument`, as when a summed loss becomes a mean.
  kRanks,              // It compares sizes. A choice by its result keeps the best, not the finite.
  kReplaces,           // It can leave out a NaN that led to `argument`, or else to any argument.
  kUpdatesStatistics,  // `argument` is a running variance. It is updated unless `second` is false.
  kUnscales,           // GradScaler looks for a NaN or an inf among the gradients in `argument`.
  kUpdatesScale,       // `argument` is GradScaler's scale, and `second` says if it has skipped.
  kReadsValue,         // The host has waited for the device when it returns.
};

struct LossOp {
  LossRole role = LossRole::kNone;
  std::optional<size_t> argument;
  std::optional<size_t> second;
};

LossOp loss_op_of(const Operator& op);

}  // namespace torchrepro::ops
