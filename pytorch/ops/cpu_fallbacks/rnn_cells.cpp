// CPU fallbacks for the fused GRU and LSTM cells. The gate arguments are already multiplied by the
// weights. A workspace holds the activated gates, side by side.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>

#include "pytorch/ops/cpu_fallbacks/fallbacks.h"

namespace torchrepro::ops::cpu_fallbacks {
namespace {

using at::Tensor;

Tensor plus(const Tensor& tensor, const Tensor& optional) {
  return optional.defined() ? tensor + optional : tensor;
}

Tensor input_gates(const Arguments& in) {
  return plus(in.tensor("input_gates"), in.tensor("input_bias"));
}

Tensor hidden_gates(const Arguments& in) {
  return plus(in.tensor("hidden_gates"), in.tensor("hidden_bias"));
}

Tensor bias_gradient(const Arguments& in, const Tensor& gates) {
  return in["has_bias"].toBool() ? gates.sum(0) : Tensor();
}

Results gru(const Arguments& in) {
  const auto x = input_gates(in).chunk(3, 1);
  const auto h = hidden_gates(in).chunk(3, 1);
  const auto hx = in.tensor("hx");
  const auto r = (x.at(0) + h.at(0)).sigmoid();
  const auto z = (x.at(1) + h.at(1)).sigmoid();
  const auto n = x.at(2).addcmul(r, h.at(2)).tanh();
  return {n.lerp(hx, z), at::cat({r, z, n, hx, h[2]}, 1)};
}

Results gru_backward(const Arguments& in) {
  const auto d = in.tensor("grad_hy");
  const auto w = in.tensor("workspace").chunk(5, 1);
  const auto& r = w.at(0);
  const auto& z = w.at(1);
  const auto& n = w.at(2);
  const auto dz = at::sigmoid_backward(d * (w.at(3) - n), z);
  const auto dn = at::tanh_backward(d * (1 - z), n);
  const auto dr = at::sigmoid_backward(dn * w.at(4), r);
  const auto dx = at::cat({dr, dz, dn}, 1);
  const auto dh = at::cat({dr, dz, dn * r}, 1);
  return {dx, dh, d * z, bias_gradient(in, dx), bias_gradient(in, dh)};
}

Results lstm(const Arguments& in) {
  const auto workspace = input_gates(in) + hidden_gates(in);
  auto gate = workspace.chunk(4, 1);
  for (const size_t i : {0, 1, 3}) gate.at(i).sigmoid_();
  gate[2].tanh_();
  const auto cy = (gate[1] * in.tensor("cx")).addcmul(gate[0], gate[2]);
  return {gate[3] * cy.tanh(), cy, workspace};
}

Results lstm_backward(const Arguments& in) {
  const auto gate = in.tensor("workspace").chunk(4, 1);
  const auto t = in.tensor("cy").tanh();
  const auto dh = plus(at::zeros_like(t), in.tensor("grad_hy"));
  const auto dc = plus(at::tanh_backward(dh * gate.at(3), t), in.tensor("grad_cy"));
  const auto gates =
      at::cat({at::sigmoid_backward(dc * gate[2], gate[0]),
               at::sigmoid_backward(dc * in.tensor("cx"), gate[1]),
               at::tanh_backward(dc * gate[0], gate[2]), at::sigmoid_backward(dh * t, gate[3])},
              1);
  return {gates, dc * gate[1], bias_gradient(in, gates)};
}

// Each row names an op, and the function that computes its results in place of its kernel.
constexpr Fallback kRnnCellFallbacks[] = {
    {"_thnn_fused_gru_cell", gru},
    {"_thnn_fused_gru_cell_backward", gru_backward},
    {"_thnn_fused_lstm_cell", lstm},
    {"_thnn_fused_lstm_cell_backward_impl", lstm_backward},
};

}  // namespace

std::span<const Fallback> rnn_cells() { return kRnnCellFallbacks; }

}  // namespace torchrepro::ops::cpu_fallbacks
