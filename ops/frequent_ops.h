#pragma once

#include <ATen/ops/_reshape_alias_ops.h>
#include <ATen/ops/_to_copy_ops.h>
#include <ATen/ops/as_strided_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/empty_ops.h>
#include <ATen/ops/empty_strided_ops.h>
#include <ATen/ops/expand_ops.h>
#include <ATen/ops/fill_ops.h>
#include <ATen/ops/resize_ops.h>
#include <ATen/ops/select_ops.h>
#include <ATen/ops/slice_ops.h>
#include <ATen/ops/transpose_ops.h>
#include <ATen/ops/unsqueeze_ops.h>
#include <ATen/ops/view_ops.h>

#include <tuple>

namespace torchrepro::ops {

// The ops that kernels call most often themselves. The tap lets such calls pass without boxing
// their arguments, for which it needs each op's C++ type.
using FrequentOps = std::tuple<at::_ops::_reshape_alias, at::_ops::_to_copy, at::_ops::as_strided,
                               at::_ops::copy_, at::_ops::empty_memory_format,
                               at::_ops::empty_strided, at::_ops::expand, at::_ops::fill__Scalar,
                               at::_ops::resize_, at::_ops::select_int, at::_ops::slice_Tensor,
                               at::_ops::transpose_int, at::_ops::unsqueeze, at::_ops::view>;

}  // namespace torchrepro::ops
