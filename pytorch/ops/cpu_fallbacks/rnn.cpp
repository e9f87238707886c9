// CPU fallbacks for cuDNN's RNNs. The list `weight` is in nn.RNNBase's order, which `at::lstm` and
// the other ordinary ops take too.
#include <ATen/Context.h>
#include <ATen/ops/gru.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/rnn_relu.h>
#include <ATen/ops/rnn_tanh.h>
#include <ATen/ops/tensor.h>
#include <c10/util/ScopeExit.h>

#include "pytorch/ops/cpu_fallbacks/fallbacks.h"

namespace torchrepro::ops::cpu_fallbacks {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// The values of the argument `mode`.
enum Cell : uint8_t { kRelu, kTanh, kLstm, kGru };

// Returns the input, hx, cx, and then the weights.
Tensors inputs_of(const Arguments& in) {
  Tensors inputs = {in.tensor("input"), in.tensor("hx"), in.tensor("cx")};
  for (const auto& weight : in["weight"].toTensorVector()) inputs.push_back(weight);
  return inputs;
}

// Returns the output, hy and cy. Dropout between layers is left out, because its mask cannot be
// rebuilt.
Tensors run(const Arguments& in, const Tensors& inputs) {
  // Turn oneDNN off, because its LSTM has a backward only in training mode.
  const bool mkldnn = at::globalContext().userEnabledMkldnn();
  at::globalContext().setUserEnabledMkldnn(false);
  const auto restore =
      c10::make_scope_exit([&] { at::globalContext().setUserEnabledMkldnn(mkldnn); });

  const auto weights = at::TensorList(inputs).slice(3);
  const bool biased = in["weight_stride0"].toInt() >= 4;
  const int64_t layers = in["num_layers"].toInt();
  const bool both_ways = in["bidirectional"].toBool();
  const auto batch_sizes = in["batch_sizes"].toIntVector();
  const auto call = [&](const auto& op, const auto& state) {
    if (batch_sizes.empty()) {
      return op(inputs[0], state, weights, biased, layers, 0.0, false, both_ways,
                in["batch_first"].toBool());
    }
    return op(inputs[0], at::tensor(batch_sizes), state, weights, biased, layers, 0.0, false,
              both_ways);
  };
  const int64_t cell = in["mode"].toInt();
  if (cell == kLstm) {
    const auto [output, hy, cy] = call([](const auto&... all) { return at::lstm(all...); },
                                       at::TensorList(inputs).slice(1, 2));
    return {output, hy, cy};
  }
  const auto [output, hy] = call(
      [&](const auto&... all) {
        return cell == kGru    ? at::gru(all...)
               : cell == kTanh ? at::rnn_tanh(all...)
                               : at::rnn_relu(all...);
      },
      inputs[1]);
  return {output, hy, Tensor()};
}

Results forward(const Arguments& in) {
  auto inputs = inputs_of(in);
  for (auto& input : inputs) input = widened(input);
  const auto results = run(in, inputs);
  const auto or_empty = [&](const Tensor& tensor) {
    return tensor.defined() ? tensor : results[1].new_empty({0});
  };
  return {results[0], results[1], or_empty(results[2]), or_empty({}),
          or_empty(in.tensor("weight_buf"))};
}

Results backward(const Arguments& in) {
  const auto found =
      gradients([&](const Tensors& inputs) { return run(in, inputs); }, inputs_of(in),
                {in.tensor("grad_output"), in.tensor("grad_hy"), in.tensor("grad_cy")});
  const auto weights =
      in.wants("output_mask", 3) ? Tensors(found.begin() + 3, found.end()) : Tensors();
  return {found[0], found[1], found[2], weights};
}

Results nothing(const Arguments& /*in*/) { return {Tensor()}; }

// Each row names an op, and the function that computes its results in place of its kernel.
constexpr Fallback kRnnFallbacks[] = {
    {"_cudnn_rnn", forward},
    {"_cudnn_rnn_backward", backward},
    {"_cudnn_init_dropout_state", nothing},
    // This op moves the weights, which are saved again at their next use. Only a replay of an older
    // capture runs it.
    {"_cudnn_rnn_flatten_weight", nothing},
};

}  // namespace

std::span<const Fallback> rnn() { return kRnnFallbacks; }

}  // namespace torchrepro::ops::cpu_fallbacks
