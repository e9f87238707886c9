// CPU fallbacks for flash, efficient and cuDNN attention. They use the textbook formula, without
// dropout.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/ones.h>

#include <cmath>

#include "pytorch/ops/cpu_fallbacks/fallbacks.h"

namespace torchrepro::ops::cpu_fallbacks {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// Flash attention aligns its causal mask with the last key. The other kernels align it with the
// first key.
enum class Align : uint8_t { kFirstKey, kLastKey };

Tensors attention_inputs(const Arguments& in) {
  return {in.tensor("query"), in.tensor("key"), in.tensor("value"), in.tensor("attn_bias")};
}

// Returns the output, and the scores before the softmax.
Tensors attend(const Arguments& in, const Tensors& inputs, Align align) {
  const auto query = widened(inputs[0]);
  const auto per_head = [&](const Tensor& shared) {
    return widened(shared).repeat_interleave(query.size(1) / std::max<int64_t>(shared.size(1), 1),
                                             1);
  };
  const double scale = in["scale"].toOptional<double>().value_or(1 / std::sqrt(query.size(-1)));
  auto scores = query.matmul(per_head(inputs[1]).transpose(-1, -2)) * scale;
  if (inputs[3].defined()) scores = scores + widened(inputs[3]);
  if (in["is_causal"].toBool()) {
    const int64_t queries = scores.size(-2);
    const int64_t keys = scores.size(-1);
    const auto hidden = at::ones({queries, keys}, scores.options().dtype(at::kBool))
                            .triu(align == Align::kLastKey ? keys - queries + 1 : 1);
    scores = scores.masked_fill(hidden, -INFINITY);
  }
  return {at::_safe_softmax(scores, -1).matmul(per_head(inputs[2])), scores};
}

// Returns the results in the order that the schemas of flash and cuDNN attention share.
Results nine_results(const Tensor& output, const Tensor& logsumexp, const Arguments& in) {
  return {output,   logsumexp, Tensor(), Tensor(), output.size(2), in.tensor("key").size(2),
          Tensor(), Tensor(),  Tensor()};
}

Results flash(const Arguments& in) {
  const auto results = attend(in, attention_inputs(in), Align::kLastKey);
  return nine_results(results[0], results[1].logsumexp(-1), in);
}

Results cudnn(const Arguments& in) {
  const auto results = attend(in, attention_inputs(in), Align::kFirstKey);
  return nine_results(results[0], results[1].logsumexp(-1, /*keepdim=*/true), in);
}

Results efficient(const Arguments& in) {
  const auto results = attend(in, attention_inputs(in), Align::kFirstKey);
  const int64_t queries = results[0].size(2);
  const int64_t length = in["compute_log_sumexp"].toBool() ? (queries + 31) / 32 * 32 : 0;
  const auto logsumexp =
      at::constant_pad_nd(results[1].logsumexp(-1), {0, length - queries}, INFINITY);
  return {results[0], logsumexp, Tensor(), Tensor()};
}

Tensors input_gradients(const Arguments& in, std::string_view gradient, Align align) {
  return gradients([&](const Tensors& inputs) { return attend(in, inputs, align); },
                   attention_inputs(in), {in.tensor(gradient), Tensor()});
}

template <Align kAlign>
Results attention_backward(const Arguments& in) {
  const auto found = input_gradients(in, "grad_out", kAlign);
  return {found[0], found[1], found[2]};
}

Results efficient_backward(const Arguments& in) {
  const auto found = input_gradients(in, "grad_out_", Align::kFirstKey);
  return {found[0], found[1], found[2], in.wants("grad_input_mask", 3) ? found[3] : Tensor()};
}

// Each row names an op, and the function that computes its results in place of its kernel.
constexpr Fallback kAttentionFallbacks[] = {
    {"_scaled_dot_product_flash_attention", flash},
    {"_scaled_dot_product_flash_attention_backward", attention_backward<Align::kLastKey>},
    {"_scaled_dot_product_cudnn_attention", cudnn},
    {"_scaled_dot_product_cudnn_attention_backward", attention_backward<Align::kFirstKey>},
    {"_scaled_dot_product_efficient_attention", efficient},
    {"_scaled_dot_product_efficient_attention_backward", efficient_backward},
};

}  // namespace

std::span<const Fallback> attention() { return kAttentionFallbacks; }

}  // namespace torchrepro::ops::cpu_fallbacks
