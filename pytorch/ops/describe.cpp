#include "pytorch/ops/describe.h"

#include <algorithm>

#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

using enum Access;

struct EffectRow {
  std::string_view op;
  Effect effect;
};

// Each row gives the effect of an op whose schema would suggest another effect.
constexpr EffectRow kEffects[] = {
    {"empty", Effect::kAllocate},
    {"empty_like", Effect::kAllocate},
    {"empty_permuted", Effect::kAllocate},
    {"empty_strided", Effect::kAllocate},
    {"new_empty", Effect::kAllocate},
    {"new_empty_strided", Effect::kAllocate},
    // This op makes each weight a view of its result. The weights are saved at their next use.
    {"_cudnn_rnn_flatten_weight", Effect::kAllocate},
    // These are views whose schemas do not declare the aliasing.
    {"_unsafe_view", Effect::kView},
    {"unsafe_split", Effect::kView},
    {"unsafe_split_with_sizes", Effect::kView},
    // These touch no element, and mean nothing in another process.
    {"record_stream", Effect::kView},
    {"is_pinned", Effect::kView},
    {"is_set_to", Effect::kView},
    {"_has_same_storage_numel", Effect::kView},
    {"_fused_sdp_choice", Effect::kView},
    // These read or write outside the process.
    {"from_file", Effect::kExternal},
    {"_print", Effect::kExternal},
};

struct AccessRow {
  std::string_view op;
  std::string_view parameter;
  Access access;
};

// Each row gives the real access of an op to one parameter, where the schema is misleading.
constexpr AccessRow kAccesses[] = {
    // The schema does not declare these writes.
    {"native_batch_norm", "running_mean", kReadWrite},
    {"native_batch_norm", "running_var", kReadWrite},
    {"cudnn_batch_norm", "running_mean", kReadWrite},
    {"cudnn_batch_norm", "running_var", kReadWrite},
    {"miopen_batch_norm", "running_mean", kReadWrite},
    {"miopen_batch_norm", "running_var", kReadWrite},
    {"batch_norm_update_stats", "running_mean", kReadWrite},
    {"batch_norm_update_stats", "running_var", kReadWrite},
    {"batch_norm_gather_stats", "running_mean", kReadWrite},
    {"batch_norm_gather_stats", "running_var", kReadWrite},
    {"batch_norm_gather_stats_with_counts", "running_mean", kReadWrite},
    {"batch_norm_gather_stats_with_counts", "running_var", kReadWrite},
    {"_cudnn_rnn", "dropout_state", kReadWrite},
    {"_cudnn_rnn_backward", "reserve", kReadWrite},
    // These arguments give only a shape.
    {"_new_zeros_with_same_feature_meta", "other", kShapeOnly},
    {"nll_loss_backward", "self", kShapeOnly},
    {"nll_loss2d_backward", "self", kShapeOnly},
};

// Each row is an op that never reads the values of `self`. It overwrites `self`, or makes a new
// tensor like it.
constexpr std::string_view kIgnoreSelf[] = {
    "copy",          "fill",
    "zero",          "_foreach_copy",
    "_foreach_zero", "normal",
    "uniform",       "random",
    "exponential",   "cauchy",
    "geometric",     "log_normal",
    "zeros_like",    "ones_like",
    "full_like",     "rand_like",
    "randn_like",    "randint_like",
    "new_zeros",     "new_ones",
    "new_full",      "_new_zeros_with_same_feature_meta",
};

// Each row is a parameter that, at zero or false, keeps a random op from drawing random numbers.
constexpr std::string_view kRandomSwitches[] = {"dropout_p", "dropout", "train", "training"};

template <typename Range>
bool listed(const Range& names, std::string_view name) {
  return std::ranges::find(names, name) != std::end(names);
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

Effect effect_of(const c10::OperatorHandle& op) {
  const auto& schema = op.schema();
  const auto name = table_name(schema.name());
  if (name.empty()) return Effect::kExternal;
  for (const auto& row : kEffects) {
    if (row.op == name) return row.effect;
  }
  const auto aliased = [](const c10::Argument& argument) {
    return argument.alias_info() != nullptr && !is_written(argument);
  };
  const bool view = op.hasTag(at::Tag::inplace_view) ||
                    (!schema.is_mutable() && std::ranges::any_of(schema.arguments(), aliased));
  return view ? Effect::kView : Effect::kCompute;
}

Access access_of(const Operator& op, const c10::Argument& argument) {
  if (op.effect == Effect::kView) return kShapeOnly;
  if (is_collective(op.name)) return kWrite;  // A collective's schema declares no writes.
  const auto name = table_name(op.name);
  for (const auto& row : kAccesses) {
    if (row.op == name && row.parameter == argument.name()) return row.access;
  }
  // The other overloads of bernoulli take their probabilities from `p`.
  const bool is_drawn_from_p = name == "bernoulli" && !op.overload.empty() && op.overload != "out";
  const bool unread = op.effect == Effect::kAllocate || (argument.is_out() && !name.empty()) ||
                      (argument.name() == "self" && (listed(kIgnoreSelf, name) || is_drawn_from_p));
  if (is_written(argument)) return unread ? kWrite : kReadWrite;
  return unread ? kShapeOnly : kRead;
}

Value to_trace_value(const c10::IValue& value) {
  if (value.isBool()) return {value.toBool()};
  if (value.isInt()) return {value.toInt()};
  if (value.isDouble()) return {value.toDouble()};
  if (value.isString()) return {value.toStringRef()};
  if (!value.isList()) return {};
  Value::List items;
  for (const auto& item : value.toListRef()) items.push_back(to_trace_value(item));
  return {std::move(items)};
}

}  // namespace

Value default_of(const c10::Argument& declared) {
  return to_trace_value(declared.default_value().value_or(c10::IValue()));
}

Operator describe(const c10::OperatorHandle& op) {
  const auto& schema = op.schema();
  Operator described{schema.name(), schema.overload_name(), effect_of(op), {}};
  for (const auto& argument : schema.arguments()) {
    described.parameters.push_back({argument.name(), access_of(described, argument)});
  }
  return described;
}

bool may_draw_random(const c10::OperatorHandle& op) {
  // A backward op regenerates its random numbers from a seed among its arguments.
  return op.hasTag(at::Tag::nondeterministic_seeded) && !op.schema().name().ends_with("_backward");
}

bool is_random_switch(std::string_view parameter) { return listed(kRandomSwitches, parameter); }

bool draws_random(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  if (!may_draw_random(op)) return false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& value = arguments[i];
    const bool off =
        (value.isBool() && !value.toBool()) || (value.isDouble() && value.toDouble() == 0);
    if (off && is_random_switch(op.schema().arguments()[i].name())) return false;
  }
  return true;
}

}  // namespace torchrepro::ops
