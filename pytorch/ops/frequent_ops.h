#pragma once

#include <ATen/Operators.h>
#include <c10/util/TypeList.h>

// Lists the ops for which the recorder's dispatcher hook has an unboxed kernel, which is faster
// than the boxed kernel that all other ops get.
namespace torchrepro::ops {

// Each entry is an op that jobs and kernels call often, as the C++ type that gives its signature.
// Each distinct signature adds to the compile time.
// clang-format off
using FrequentOps = c10::guts::typelist::typelist<
    // Views and allocations
    at::_ops::_reshape_alias, at::_ops::_unsafe_view, at::_ops::alias, at::_ops::as_strided,
    at::_ops::detach, at::_ops::empty_like, at::_ops::empty_memory_format, at::_ops::empty_strided,
    at::_ops::expand, at::_ops::lift_fresh, at::_ops::permute, at::_ops::resize_,
    at::_ops::select_int, at::_ops::slice_Tensor, at::_ops::split_Tensor, at::_ops::squeeze_dim,
    at::_ops::t, at::_ops::transpose_int, at::_ops::unsqueeze, at::_ops::view,
    // Copies and new tensors
    at::_ops::_local_scalar_dense, at::_ops::_to_copy, at::_ops::arange, at::_ops::arange_start_out,
    at::_ops::cat, at::_ops::clone, at::_ops::copy_, at::_ops::fill__Scalar, at::_ops::full,
    at::_ops::new_ones, at::_ops::ones, at::_ops::ones_like, at::_ops::scalar_tensor,
    at::_ops::stack, at::_ops::zero_, at::_ops::zeros,
    // Elementwise ops
    at::_ops::add_Tensor, at::_ops::add__Tensor, at::_ops::addcdiv_, at::_ops::addcmul_,
    at::_ops::bitwise_and_Tensor, at::_ops::bitwise_not, at::_ops::bitwise_or_Tensor,
    at::_ops::clamp_min, at::_ops::cos, at::_ops::div_Tensor, at::_ops::div__Scalar,
    at::_ops::div__Tensor, at::_ops::eq_Scalar, at::_ops::eq_Tensor, at::_ops::exp, at::_ops::gelu,
    at::_ops::lerp__Scalar, at::_ops::log, at::_ops::masked_fill_Scalar, at::_ops::mul_Scalar,
    at::_ops::mul_Tensor, at::_ops::mul__Tensor, at::_ops::ne_Scalar, at::_ops::neg,
    at::_ops::pow_Tensor_Scalar, at::_ops::relu, at::_ops::relu_, at::_ops::rsqrt,
    at::_ops::rsub_Scalar, at::_ops::sigmoid, at::_ops::silu, at::_ops::sin, at::_ops::sqrt,
    at::_ops::sub_Tensor, at::_ops::tanh, at::_ops::tanh_backward, at::_ops::threshold_backward,
    at::_ops::add__Scalar, at::_ops::div_Scalar, at::_ops::silu_backward, at::_ops::where_self,
    // Reductions, layers and losses
    at::_ops::_log_softmax, at::_ops::_log_softmax_backward_data,
    at::_ops::_scaled_dot_product_flash_attention_for_cpu, at::_ops::_softmax,
    at::_ops::_softmax_backward_data, at::_ops::addmm, at::_ops::any, at::_ops::any_dim,
    at::_ops::argmax, at::_ops::bmm, at::_ops::embedding, at::_ops::index_select,
    at::_ops::isin_Tensor_Tensor, at::_ops::max, at::_ops::mean_dim, at::_ops::mm,
    at::_ops::native_layer_norm, at::_ops::nll_loss_backward, at::_ops::nll_loss_forward,
    at::_ops::sum, at::_ops::sum_dim_IntList>;
// clang-format on

}  // namespace torchrepro::ops
