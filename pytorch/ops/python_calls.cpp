#include "pytorch/ops/python_calls.h"

#include <algorithm>

#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

constexpr Keyword kReduction{"reduction", "\"mean\"", {"none", "mean", "sum"}};
constexpr Keyword kBagMode{"mode", "", {"sum", "mean", "max"}};

constexpr std::array<Keyword, 4> kNllKeywords = {
    {{"weight"}, {"ignore_index", "-100"}, kReduction}};
constexpr std::array<Keyword, 4> kBagKeywords = {
    {kBagMode, {"per_sample_weights"}, {"include_last_offset", "False"}}};

// Each row gives an op, the function of torch.nn.functional that calls it, and that function's
// positional and keyword arguments.
constexpr Functional kFunctionals[] = {
    {"nll_loss_forward", "nll_loss", {"self", "target"}, kNllKeywords},
    {"nll_loss2d_forward", "nll_loss", {"self", "target"}, kNllKeywords},
    {"binary_cross_entropy",
     "binary_cross_entropy",
     {"self", "target"},
     {{{"weight"}, kReduction}}},
    {"multi_margin_loss", "multi_margin_loss", {"self", "target"}, {{{"weight"}, kReduction}}},
    {"mse_loss", "mse_loss", {"self", "target"}, {{kReduction}}},
    {"embedding", "embedding", {"indices", "weight"}},
    {"_embedding_bag", "embedding_bag", {"indices", "weight", "offsets"}, kBagKeywords},
    {"_embedding_bag_forward_only",
     "embedding_bag",
     {"indices", "weight", "offsets"},
     kBagKeywords},
    {"cross_entropy_loss",
     "cross_entropy",
     {"self", "target"},
     {{{"weight"}, {"ignore_index", "-100"}, kReduction, {"label_smoothing", "0.0"}}}},
    {"binary_cross_entropy_with_logits",
     "binary_cross_entropy_with_logits",
     {"self", "target"},
     {{{"weight"}, {"pos_weight"}, kReduction}}},
    {"scaled_dot_product_attention",
     "scaled_dot_product_attention",
     {"query", "key", "value"},
     {{{"attn_mask"}, {"dropout_p", "0.0"}, {"is_causal", "False"}, {"enable_gqa", "False"}}}},
    {"batch_norm",
     "batch_norm",
     {"input", "running_mean", "running_var"},
     {{{"weight"}, {"bias"}, {"training", "False"}}}},
    {"instance_norm",
     "instance_norm",
     {"input", "running_mean", "running_var"},
     {{{"weight"}, {"bias"}, {"use_input_stats", "True"}}}},
    {"group_norm", "group_norm", {"input", "num_groups"}, {{{"weight"}, {"bias"}}}},
    {"layer_norm", "layer_norm", {"input", "normalized_shape"}, {{{"weight"}, {"bias"}}}},
    {"linear", "linear", {"input", "weight"}, {{{"bias"}}}},
    {"one_hot", "one_hot", {"self", "num_classes"}},
    {"_softmax", "softmax", {"self", "dim"}},
    {"_log_softmax", "log_softmax", {"self", "dim"}},
};

// Each row is an op for which `torch.<name>`, or the in-place method, takes the schema's arguments.
constexpr std::string_view kAsInSchema[] = {"argmax",
                                            "matmul",
                                            "reshape",
                                            "atan2",
                                            "clone",
                                            "kthvalue",
                                            "logsumexp",
                                            "max",
                                            "min",
                                            "std",
                                            "var",
                                            "xlogy",
                                            "acos",
                                            "asin",
                                            "atanh",
                                            "log10",
                                            "log1p",
                                            "log2",
                                            "mean",
                                            "reciprocal",
                                            "sum",
                                            "add",
                                            "addcdiv",
                                            "addcmul",
                                            "addmm",
                                            "baddbmm",
                                            "bernoulli",
                                            "bincount",
                                            "bmm",
                                            "cat",
                                            "clamp",
                                            "convolution",
                                            "cumsum",
                                            "div",
                                            "dot",
                                            "exp",
                                            "gather",
                                            "index_add",
                                            "index_copy",
                                            "index_fill",
                                            "index_select",
                                            "log",
                                            "masked_fill",
                                            "masked_scatter",
                                            "masked_select",
                                            "mm",
                                            "mul",
                                            "multinomial",
                                            "mv",
                                            "normal",
                                            "poisson",
                                            "pow",
                                            "repeat_interleave",
                                            "rsqrt",
                                            "scatter",
                                            "scatter_add",
                                            "scatter_reduce",
                                            "split_with_sizes",
                                            "sqrt",
                                            "stack",
                                            "sub",
                                            "take",
                                            "topk",
                                            "where"};

// Each row gives an op, and the tensor method that calls it with the schema's arguments.
constexpr std::pair<std::string_view, std::string_view> kMethods[] = {
    {"_to_copy", "to"}, {"expand", "expand"}, {"view", "view"}};

}  // namespace

PythonCall python_call_of(const Operator& op) {
  const auto name = table_name(op.name);
  const std::string op_name(short_name(op.name));
  if (const auto* row = std::ranges::find(kFunctionals, name, &Functional::op);
      row != std::end(kFunctionals))
    return row;
  if (full_name(op) == "aten::index.Tensor" || full_name(op) == "aten::index_put_")
    return Indexing{};
  if (constexpr std::string_view kLinalg = "linalg_"; name.starts_with(kLinalg))
    return Function{"torch.linalg." + op_name.substr(kLinalg.size())};
  if (is_foreach(op.name)) return Function{"torch." + op_name};
  for (const auto& [known, method] : kMethods) {
    if (known == name) return Method{std::string(method)};
  }
  if (std::ranges::count(kAsInSchema, name) == 0) return NoPythonCall();
  if (op_name.ends_with('_')) return Method{op_name};
  return Function{"torch." + op_name};
}

}  // namespace torchrepro::ops
