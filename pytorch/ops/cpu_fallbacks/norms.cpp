// CPU fallbacks for cuDNN's batch norm, the ops of SyncBatchNorm, and the fused RMS norm.
#include <ATen/TensorOperators.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/var_mean.h>

#include <limits>
#include <numeric>

#include "pytorch/ops/cpu_fallbacks/fallbacks.h"

namespace torchrepro::ops::cpu_fallbacks {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

Results cudnn_forward(const Arguments& in) {
  const bool training = in["training"].toBool();
  const auto [output, mean, invstd] =
      at::native_batch_norm(widened(in.tensor("input")), in.tensor("weight"), in.tensor("bias"),
                            in.tensor("running_mean"), in.tensor("running_var"), training,
                            in["exponential_average_factor"].toDouble(), in["epsilon"].toDouble());
  return {output, training ? mean : mean.new_empty({0}), training ? invstd : mean.new_empty({0}),
          mean.new_empty({0}, at::kByte)};
}

// What cuDNN calls save_var is the inverse standard deviation.
Results cudnn_backward(const Arguments& in) {
  const auto [input, weight, bias] = at::native_batch_norm_backward(
      widened(in.tensor("grad_output")), widened(in.tensor("input")), in.tensor("weight"), {}, {},
      in.tensor("save_mean"), in.tensor("save_var"), true, in["epsilon"].toDouble(),
      {true, true, true});
  return {input, weight, bias};
}

// Returns the argument with its channels last, so that a vector with one value for each channel
// broadcasts against it.
Tensor by_channel(const Arguments& in, std::string_view name) {
  return widened(in.tensor(name)).movedim(1, -1);
}

Tensor rows(const Tensor& channels_last) {
  return channels_last.reshape({-1, channels_last.size(-1)});
}

Tensor times(const Tensor& tensor, const Tensor& optional) {
  return optional.defined() ? tensor * optional : tensor;
}

Results stats(const Arguments& in) {
  const auto [variance, mean] =
      at::var_mean(rows(by_channel(in, "input")), at::IntArrayRef{0}, /*unbiased=*/false);
  return {mean, (variance + in["eps"].toDouble()).rsqrt()};
}

Results gather_stats(const Arguments& in) {
  const auto means = in.tensor("mean");
  const double eps = in["eps"].toDouble();
  const auto counts = in["counts"].isNone()
                          ? means.new_full({means.size(0), 1}, in["count"].toInt())
                          : in.tensor("counts").to(means.dtype()).unsqueeze(1);
  const auto total = counts.sum();
  const auto mean = (means * counts).sum(0) / total;
  const auto squares =
      ((in.tensor("invstd").pow(-2) - eps + (means - mean).square()) * counts).sum(0);
  const auto update = [&](std::string_view name, const Tensor& seen) {
    if (auto running = in.tensor(name); running.defined())
      running.lerp_(seen.to(running.dtype()), in["momentum"].toDouble());
  };
  update("running_mean", mean);
  update("running_var", squares / (total - 1));
  return {mean, (squares / total + eps).rsqrt()};
}

Results normalise(const Arguments& in) {
  auto output = times((by_channel(in, "input") - in.tensor("mean")) * in.tensor("invstd"),
                      in.tensor("weight"));
  if (in.tensor("bias").defined()) output += in.tensor("bias");
  return {output.movedim(-1, 1)};
}

Results backward_reduce(const Arguments& in) {
  const auto dy = rows(by_channel(in, "grad_out"));
  const auto dy_xmu = (dy * (rows(by_channel(in, "input")) - in.tensor("mean"))).sum(0);
  const auto if_wanted = [&](std::string_view flag, const Tensor& value) {
    return in[flag].toBool() ? value : Tensor();
  };
  return {if_wanted("input_g", dy.sum(0)), if_wanted("input_g", dy_xmu),
          if_wanted("weight_g", dy_xmu * in.tensor("invstd")), if_wanted("bias_g", dy.sum(0))};
}

Results backward_elements(const Arguments& in) {
  const auto total = in.tensor("count").sum();
  const auto invstd = in.tensor("invstd");
  const auto centred = by_channel(in, "input") - in.tensor("mean");
  const auto dx = by_channel(in, "grad_out") - in.tensor("sum_dy") / total -
                  centred * invstd.square() * in.tensor("sum_dy_xmu") / total;
  return {times(dx * invstd, in.tensor("weight")).movedim(-1, 1)};
}

std::vector<int64_t> normalised_dims(const Arguments& in) {
  std::vector<int64_t> dims(in["normalized_shape"].toListRef().size());
  std::iota(dims.begin(), dims.end(), -std::ssize(dims));
  return dims;
}

Results rms_forward(const Arguments& in) {
  const auto input = widened(in.tensor("input"));
  const double default_eps = input.scalar_type() == at::kDouble
                                 ? std::numeric_limits<double>::epsilon()
                                 : std::numeric_limits<float>::epsilon();
  const auto rstd = (input.square().mean(normalised_dims(in), /*keepdim=*/true) +
                     in["eps"].toOptional<double>().value_or(default_eps))
                        .rsqrt();
  return {times(input * rstd, in.tensor("weight")), rstd};
}

Results rms_backward(const Arguments& in) {
  const auto rstd = in.tensor("rstd");
  const auto weight = in.tensor("weight");
  const auto dy = widened(in.tensor("grad_out"));
  const auto normal = widened(in.tensor("input")) * rstd;
  const auto scaled = times(dy, weight);
  const auto dx =
      (scaled - normal * (scaled * normal).mean(normalised_dims(in), /*keepdim=*/true)) * rstd;
  return {in.wants("output_mask", 0) ? dx : Tensor(),
          in.wants("output_mask", 1) && weight.defined() ? (dy * normal).sum_to_size(weight.sizes())
                                                         : Tensor()};
}

// Each row names an op, and the function that computes its results in place of its kernel.
constexpr Fallback kNormFallbacks[] = {
    {"cudnn_batch_norm", cudnn_forward},
    {"cudnn_batch_norm_backward", cudnn_backward},
    {"batch_norm_stats", stats},
    {"batch_norm_gather_stats", gather_stats},
    {"batch_norm_gather_stats_with_counts", gather_stats},
    {"batch_norm_elemt", normalise},
    {"batch_norm_backward_reduce", backward_reduce},
    {"batch_norm_backward_elemt", backward_elements},
    {"_fused_rms_norm", rms_forward},
    {"_fused_rms_norm_backward", rms_backward},
};

}  // namespace

std::span<const Fallback> norms() { return kNormFallbacks; }

}  // namespace torchrepro::ops::cpu_fallbacks
