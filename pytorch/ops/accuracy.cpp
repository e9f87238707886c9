#include "pytorch/ops/accuracy.h"

#include <algorithm>
#include <span>

#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

// Each table below lists the ops that have one property of Accuracy, by their `table_name`. A name
// that ends in "*" matches every op with that prefix.
using Names = std::span<const std::string_view>;

// Each row is an op whose result cannot be compared with a float64 result.
constexpr std::string_view kNotComparable[] = {
    // Each library chooses its own signs, pivots and orders.
    "_linalg_svd",
    "_linalg_eigh",
    "linalg_eig*",
    "_linalg_eigvals",
    "linalg_ldl_factor_ex",
    // These read the storage by its strides.
    "as_strided*",
    // These take their cut-offs from the dtype.
    "linalg_lstsq",
    "linalg_pinv",
    "linalg_matrix_rank",
    // These return a kernel's private state.
    "_cudnn_rnn_flatten_weight",
    "_cudnn_init_dropout_state",
};

// Each row is an op of which only the first result is compared.
constexpr std::string_view kFirstResultOnly[] = {
    "_ctc_loss",
    "_cudnn_ctc_loss",
    "_embedding_bag",
    "_embedding_bag_forward_only",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
    "_flash_attention_forward",
    "_efficient_attention_forward",
    "log_sigmoid_forward",
    "_linalg_det",
    "_linalg_solve_ex",
    "_thnn_fused_gru_cell",
};

// Each row is an op that may accumulate in half precision.
constexpr std::string_view kSumsInOwnDtype[] = {
    "index_add",
    "index_put",
    "_index_put_impl",
    "_unsafe_index_put",
    "index_reduce",
    "scatter_add",
    "scatter_reduce",
    "put",
    "embedding_dense_backward",
    "_embedding_bag*",
    "upsample_*",
    "_upsample_*",
    "grid_sampler_*",
    "cumsum",
    "cumprod",
    "col2im",
    "unfold_backward",
    "convolution_backward",
    "native_layer_norm_backward",
    "nll_loss*",
    "prod",
    "histc",
    "histogram",
    "bincount",
    "addbmm",
    "_adaptive_avg_pool*",
    "avg_pool*",
    "scatter",
    "segment_reduce",
    "trace",
    "replication_pad*",
};

// Each row is an op whose error scales with its input, and not with its result.
constexpr std::string_view kErrorFollowsInput[] = {
    "gelu*",
    "silu*",
    "mish*",
    "softplus*",
    "elu*",
    "celu",
    "log_sigmoid*",
    "hardswish*",
    "_log_softmax*",
    "logsumexp",
    "logcumsumexp",
    "soft_margin_loss*",
    "binary_cross_entropy*",
    "_cdist_*",
    "_euclidean_dist",
    "remainder",
    "fmod",
};

// Each row is an op that computes positions or bins in floating point.
constexpr std::string_view kComputesPositions[] = {
    "upsample_*",      "_upsample_*",      "grid_sampler_*", "cudnn_grid_sampler*",
    "histc",           "histogram",        "_histogramdd_*", "fractional_max_pool*",
    "fake_quantize_*", "_fake_quantize_*",
};

// Each row is an op that squares its inputs.
constexpr std::string_view kSquaresInputs[] = {
    "linalg_vector_norm",
    "norm",
    "_foreach_norm",
    "renorm",
    "std*",
    "var*",
    "_cdist_*",
    "_pdist_*",
    "_euclidean_dist",
    "dist",
    "native_layer_norm",
    "native_group_norm",
    "native_batch_norm",
    "_native_batch_norm_*",
    "cudnn_batch_norm",
    "_fused_rms_norm",
    "_weight_norm_interface",
};

// Each row is an op that computes a distance from squared norms and a dot product.
constexpr std::string_view kRootsOfDifferences[] = {"_cdist_forward", "_euclidean_dist"};

// Each row is an op that treats each item of its lists separately.
constexpr std::string_view kWorksByItem[] = {"_foreach_*", "_fused_adam", "_fused_adamw",
                                             "_fused_sgd", "_fused_adagrad"};

// In the next three tables, each row is an op that follows the TF32 setting of that family.
constexpr std::string_view kMatrixProducts[] = {
    "mm",
    "bmm",
    "addmm",
    "baddbmm",
    "addbmm",
    "_addmm_activation",
    "mv",
    "addmv",
    "_trilinear",
    "_scaled_dot_product_*",
    "_efficient_attention_*",
    "_native_multi_head_attention",
    "_transformer_encoder_layer_fwd",
    "_cdist_*",
    "_euclidean_dist",
    "affine_grid_generator",
    "linalg_*",
    "_linalg_*",
};
constexpr std::string_view kConvolutions[] = {"convolution*", "_convolution*",
                                              "cudnn_convolution*"};
constexpr std::string_view kCudnnRecurrent[] = {"_cudnn_rnn*"};

bool is_among(std::string_view name, Names names) {
  return std::ranges::any_of(names, [&](std::string_view one) {
    return one.ends_with('*') ? name.starts_with(one.substr(0, one.size() - 1)) : name == one;
  });
}

}  // namespace

Accuracy accuracy_of(const Operator& op) {
  const auto name = table_name(op.name);
  const Settings tf32 = is_among(name, kMatrixProducts)   ? kTf32Matmul
                        : is_among(name, kConvolutions)   ? kTf32Convolution
                        : is_among(name, kCudnnRecurrent) ? kTf32Rnn
                                                          : 0;
  return {!is_among(name, kNotComparable),
          is_among(name, kFirstResultOnly),
          is_among(name, kSumsInOwnDtype),
          is_among(name, kErrorFollowsInput),
          is_among(name, kComputesPositions),
          is_among(name, kSquaresInputs),
          is_among(name, kRootsOfDifferences),
          is_among(name, kWorksByItem),
          tf32};
}

std::optional<Value> value_in_float64(std::string_view parameter) {
  return parameter == "half_to_float" ? std::optional(Value{false}) : std::nullopt;
}

}  // namespace torchrepro::ops
