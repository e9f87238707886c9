#include "ops/losses.h"

#include <algorithm>

#include "ops/names.h"

namespace torchrepro::ops {
namespace {

using enum LossRole;

struct Row {
  std::string_view op;
  LossRole role;
  std::string_view argument;
  std::string_view second;
};

constexpr Row kRows[] = {
    {"nll_loss_forward", kComputes},
    {"nll_loss2d_forward", kComputes},
    {"mse_loss", kComputes},
    {"smooth_l1_loss", kComputes},
    {"huber_loss", kComputes},
    {"binary_cross_entropy", kComputes},
    {"binary_cross_entropy_with_logits", kComputes},
    {"multi_margin_loss", kComputes},
    {"multilabel_margin_loss_forward", kComputes},
    {"soft_margin_loss", kComputes},
    {"ones_like", kStartsBackward, "self", "memory_format"},
    {"div", kReplaces, "self"},  // A summed loss becomes a mean.
    {"nan_to_num", kReplaces},
    {"where", kReplaces},
    {"masked_fill", kReplaces},
    {"nansum", kReplaces},
    {"native_batch_norm", kUpdatesStatistics, "running_var", "training"},
    {"_native_batch_norm_legit", kUpdatesStatistics, "running_var", "training"},
    {"cudnn_batch_norm", kUpdatesStatistics, "running_var", "training"},
    {"miopen_batch_norm", kUpdatesStatistics, "running_var", "training"},
    {"_batch_norm_with_update", kUpdatesStatistics, "running_var"},
    {"batch_norm_gather_stats_with_counts", kUpdatesStatistics, "running_var"},
    {"_amp_foreach_non_finite_check_and_unscale", kUnscales, "self"},
    {"_amp_update_scale", kUpdatesScale, "self", "found_inf"},
    {"_local_scalar_dense", kReadsValue},
};

}  // namespace

LossOp loss_op_of(const Operator& op) {
  const auto* row = std::ranges::find(kRows, table_name(op.name), &Row::op);
  if (row == std::end(kRows)) return {};
  const LossOp found{row->role, find_parameter(op, row->argument), find_parameter(op, row->second)};
  // Some overloads lack the argument.
  return row->argument.empty() || found.argument ? found : LossOp();
}

}  // namespace torchrepro::ops
