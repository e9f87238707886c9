// CPU fallbacks for cuDNN's CTC loss, grid sampling and convolutions, for matrix products with an
// output dtype, and for a few single ops.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_ctc_loss.h>
#include <ATen/ops/_ctc_loss_backward.h>
#include <ATen/ops/affine_grid_generator.h>
#include <ATen/ops/affine_grid_generator_backward.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/grid_sampler_2d.h>
#include <ATen/ops/grid_sampler_2d_backward.h>
#include <ATen/ops/ones_like.h>

#include "pytorch/ops/cpu_fallbacks/fallbacks.h"

namespace torchrepro::ops::cpu_fallbacks {
namespace {

std::vector<int64_t> integers(const c10::IValue& value) {
  if (!value.isTensor()) return value.toIntVector();
  const auto tensor = value.toTensor().to(at::kCPU, at::kLong).contiguous();
  return {tensor.const_data_ptr<int64_t>(), tensor.const_data_ptr<int64_t>() + tensor.numel()};
}

// cuDNN returns the gradient where the ordinary op returns its log-alphas.
Results ctc_loss(const Arguments& in) {
  const auto log_probs = in.tensor("log_probs");
  const auto targets = in.tensor("targets").to(log_probs.device(), at::kLong);
  const auto input_lengths = integers(in["input_lengths"]);
  const auto target_lengths = integers(in["target_lengths"]);
  const int64_t blank = in["blank"].toInt();
  const bool zero_infinity = in["zero_infinity"].toBool();
  const auto [loss, alphas] =
      at::_ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, zero_infinity);
  return {loss, at::_ctc_loss_backward(at::ones_like(loss), log_probs, targets, input_lengths,
                                       target_lengths, loss, alphas, blank, zero_infinity)};
}

// The result does not matter: the trace already holds the branch that the job took, and no tensor
// depends on it.
Results use_ctc_loss(const Arguments& /*in*/) { return {false}; }

// cuDNN is used only for bilinear sampling with zero padding and aligned corners.
Results grid_sampler(const Arguments& in) {
  return {at::grid_sampler_2d(widened(in.tensor("self")), widened(in.tensor("grid")), 0, 0, true)};
}

Results grid_sampler_backward(const Arguments& in) {
  const auto [input, grid] =
      at::grid_sampler_2d_backward(widened(in.tensor("grad_output")), widened(in.tensor("self")),
                                   widened(in.tensor("grid")), 0, 0, true, {true, true});
  return {input, grid};
}

std::vector<int64_t> grid_sizes(const Arguments& in) {
  return {in["N"].toInt(), in["C"].toInt(), in["H"].toInt(), in["W"].toInt()};
}

Results affine_grid(const Arguments& in) {
  return {at::affine_grid_generator(in.tensor("theta"), grid_sizes(in), true)};
}

Results affine_grid_backward(const Arguments& in) {
  return {at::affine_grid_generator_backward(in.tensor("grad"), grid_sizes(in), true)};
}

Results convolution(const Arguments& in) {
  const auto input = widened(in.tensor("self"));
  const bool transposed = !in["output_padding"].isNone();
  // The depthwise ops have one group for each channel, and no argument for it.
  return {at::convolution(input, widened(in.tensor("weight")), widened(in.tensor("bias")),
                          integers(in["stride"]), integers(in["padding"]), integers(in["dilation"]),
                          transposed,
                          transposed ? integers(in["output_padding"]) : std::vector<int64_t>{0},
                          in["groups"].isNone() ? input.size(1) : in["groups"].toInt())};
}

Results convolution_relu(const Arguments& in) {
  auto output = convolution(in)[0].toTensor();
  if (in.tensor("z").defined())
    output.add_(in.tensor("z"), in["alpha"].isNone() ? 1 : in["alpha"].toScalar());
  return {output.relu_()};
}

Results product(const Arguments& in) {
  return {widened(in.tensor("self")).matmul(widened(in.tensor("mat2")))};
}

Results add_product(const Arguments& in) {
  const bool batched = in["mat1"].isNone();
  const auto left = widened(in.tensor(batched ? "batch1" : "mat1"));
  const auto right = widened(in.tensor(batched ? "batch2" : "mat2"));
  const auto addend = widened(in.tensor("self"));
  return {batched ? addend.baddbmm(left, right, in["beta"].toScalar(), in["alpha"].toScalar())
                  : addend.addmm(left, right, in["beta"].toScalar(), in["alpha"].toScalar())};
}

// The CPU kernel needs the `buffer` argument, which CUDA's forward op leaves empty.
Results log_sigmoid_backward(const Arguments& in) {
  return {in.tensor("grad_output") * (-in.tensor("self")).sigmoid()};
}

Results masked_scale(const Arguments& in) {
  return {in.tensor("self") * in.tensor("mask") * in["scale"].toDouble()};
}

Results pin_memory(const Arguments& in) { return {in.tensor("self").clone()}; }

// Each row names an op, and the function that computes its results in place of its kernel.
constexpr Fallback kOtherFallbacks[] = {
    {"_cudnn_ctc_loss", ctc_loss},
    {"_cudnn_ctc_loss.Tensor", ctc_loss},
    {"_use_cudnn_ctc_loss", use_ctc_loss},
    {"_use_cudnn_ctc_loss.Tensor", use_ctc_loss},
    {"cudnn_grid_sampler", grid_sampler},
    {"cudnn_grid_sampler_backward", grid_sampler_backward},
    {"cudnn_affine_grid_generator", affine_grid},
    {"cudnn_affine_grid_generator_backward", affine_grid_backward},
    {"cudnn_convolution", convolution},
    {"cudnn_convolution_transpose", convolution},
    {"cudnn_convolution_relu", convolution_relu},
    {"cudnn_convolution_add_relu", convolution_relu},
    {"_conv_depthwise2d", convolution},
    {"conv_depthwise3d", convolution},
    {"mm.dtype", product},
    {"bmm.dtype", product},
    {"addmm.dtype", add_product},
    {"baddbmm.dtype", add_product},
    {"log_sigmoid_backward", log_sigmoid_backward},
    {"_masked_scale", masked_scale},
    {"_pin_memory", pin_memory},
};

}  // namespace

std::span<const Fallback> others() { return kOtherFallbacks; }

}  // namespace torchrepro::ops::cpu_fallbacks
