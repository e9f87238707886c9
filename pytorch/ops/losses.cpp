#include "pytorch/ops/losses.h"

#include <algorithm>

#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

struct LossRow {
  std::string_view op;
  LossRole role;
  std::string_view argument;
  std::string_view second;
};

// Each row gives an op, its role, and the names of the parameters that the role calls `argument`
// and `second`.
constexpr LossRow kLosses[] = {
    {"nll_loss_forward", LossRole::kComputes},
    {"nll_loss2d_forward", LossRole::kComputes},
    {"mse_loss", LossRole::kComputes},
    {"smooth_l1_loss", LossRole::kComputes},
    {"huber_loss", LossRole::kComputes},
    {"binary_cross_entropy", LossRole::kComputes},
    {"binary_cross_entropy_with_logits", LossRole::kComputes},
    {"multi_margin_loss", LossRole::kComputes},
    {"multilabel_margin_loss_forward", LossRole::kComputes},
    {"soft_margin_loss", LossRole::kComputes},
    {"ones_like", LossRole::kStartsBackward, "self", "memory_format"},
    {"mul", LossRole::kScales, "self", "other"},
    {"div", LossRole::kDivides, "self"},
    {"lt", LossRole::kCompares},
    {"le", LossRole::kCompares},
    {"gt", LossRole::kCompares},
    {"ge", LossRole::kCompares},
    {"nan_to_num", LossRole::kReplaces},
    {"where", LossRole::kReplaces},
    {"masked_fill", LossRole::kReplaces},
    {"nansum", LossRole::kReplaces},
    {"nanmedian", LossRole::kReplaces},
    {"clamp", LossRole::kReplaces, "self"},
    {"clamp_max", LossRole::kReplaces, "self"},
    {"index", LossRole::kReplaces, "indices"},
    {"index_put", LossRole::kReplaces},
    {"_index_put_impl", LossRole::kReplaces},
    {"native_batch_norm", LossRole::kUpdatesStatistics, "running_var", "training"},
    {"_native_batch_norm_legit", LossRole::kUpdatesStatistics, "running_var", "training"},
    {"cudnn_batch_norm", LossRole::kUpdatesStatistics, "running_var", "training"},
    {"miopen_batch_norm", LossRole::kUpdatesStatistics, "running_var", "training"},
    {"_batch_norm_with_update", LossRole::kUpdatesStatistics, "running_var"},
    {"batch_norm_gather_stats_with_counts", LossRole::kUpdatesStatistics, "running_var"},
    {"_amp_foreach_non_finite_check_and_unscale", LossRole::kUnscales, "self"},
    {"_amp_update_scale", LossRole::kUpdatesScale, "self", "found_inf"},
    {"_local_scalar_dense", LossRole::kReadsValue},
};

}  // namespace

LossOp loss_op_of(const Operator& op) {
  const auto* row = std::ranges::find(kLosses, table_name(op.name), &LossRow::op);
  if (row == std::end(kLosses)) return {};
  const LossOp found{row->role, find_parameter(op, row->argument), find_parameter(op, row->second)};
  // An overload that lacks the row's argument has no role.
  return row->argument.empty() || found.argument ? found : LossOp();
}

}  // namespace torchrepro::ops
