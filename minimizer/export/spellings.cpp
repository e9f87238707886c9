#include "minimizer/export/spellings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "ops/names.h"

namespace torchrepro::minimizer {
namespace {

struct Keyword {
  std::string_view name;
  std::string_view usual = "None";             // At this value it is left out.
  std::array<std::string_view, 3> words = {};  // For an integer that Python spells as a word.
};

constexpr Keyword kReduction{"reduction", "\"mean\"", {"none", "mean", "sum"}};
constexpr Keyword kBagMode{"mode", "", {"sum", "mean", "max"}};

// A function of torch.nn.functional.
struct Functional {
  std::string_view op;
  std::string_view function;
  std::array<std::string_view, 3> positional;
  std::array<Keyword, 3> keywords = {};
};

constexpr std::array<Keyword, 3> kNllKeywords = {
    {{"weight"}, {"ignore_index", "-100"}, kReduction}};
constexpr std::array<Keyword, 3> kBagKeywords = {
    {kBagMode, {"per_sample_weights"}, {"include_last_offset", "False"}}};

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
    {"one_hot", "one_hot", {"self", "num_classes"}},
    {"_softmax", "softmax", {"self", "dim"}},
    {"_log_softmax", "log_softmax", {"self", "dim"}},
};

// Ops for which torch.<name>, or the method of that name, takes what the schema takes.
constexpr std::string_view kAsInSchema[] = {"argmax",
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
                                            "sqrt",
                                            "stack",
                                            "sub",
                                            "take",
                                            "topk",
                                            "where"};

// Ops that a person calls as a method, with the arguments of the schema.
constexpr std::pair<std::string_view, std::string_view> kMethods[] = {
    {"_to_copy", "to"}, {"expand", "expand"}, {"view", "view"}};

std::string spell_functional(const Functional& row, const Signature& signature,
                             const std::vector<std::string>& arguments) {
  const auto expression = [&](std::string_view name) {
    return arguments.at(signature.find(name) - signature.arguments.data());
  };
  std::vector<std::string> parts;
  for (const auto name : row.positional) {
    if (!name.empty()) parts.push_back(expression(name));
  }
  for (const auto& [name, usual, words] : row.keywords) {
    if (name.empty()) continue;
    auto text = expression(name);
    for (size_t code = 0; code < words.size() && !words[0].empty(); ++code) {
      if (text == std::to_string(code)) text = fmt::format("\"{}\"", words[code]);
    }
    if (text != usual) parts.push_back(fmt::format("{}={}", name, text));
  }
  return fmt::format("torch.nn.functional.{}({})", row.function, fmt::join(parts, ", "));
}

// Arguments at their defaults are left out where they can be.
std::string argument_list(const Signature& signature, const std::vector<std::string>& arguments,
                          size_t first) {
  size_t positional = 0;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!signature.arguments[i].keyword_only && !signature.arguments[i].is_default)
      positional = i + 1;
  }
  std::vector<std::string> parts;
  for (size_t i = first; i < arguments.size(); ++i) {
    const auto& argument = signature.arguments[i];
    if (i < positional) {
      parts.push_back(arguments[i]);
    } else if (!argument.is_default) {
      parts.push_back(argument.name + "=" + arguments[i]);
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string spell_indexing(const Signature& signature, const std::vector<std::string>& arguments) {
  std::string indices = arguments[1].substr(1, arguments[1].size() - 2);
  for (size_t at = 0; (at = indices.find("None", at)) != std::string::npos;)
    indices.replace(at, 4, ":");
  const auto selected = fmt::format("{}[{}]", arguments[0], indices);
  return signature.find("values") == nullptr ? selected : selected + " = " + arguments[2];
}

}  // namespace

std::optional<std::string> usual_spelling(const Operator& op, const Signature& signature,
                                          const std::vector<std::string>& arguments) {
  const auto name = ops::table_name(op.name);
  if (const auto* row = std::ranges::find(kFunctionals, name, &Functional::op);
      row != std::end(kFunctionals)) {
    return spell_functional(*row, signature, arguments);
  }
  if (full_name(op) == "aten::index.Tensor" ||
      (full_name(op) == "aten::index_put_" && arguments[3] == "False")) {
    return spell_indexing(signature, arguments);
  }
  if (name.starts_with("linalg_"))
    return fmt::format("torch.linalg.{}({})", name.substr(7),
                       argument_list(signature, arguments, 0));
  if (name.starts_with("_foreach_"))
    return fmt::format("torch.{}({})", op.name.substr(6), argument_list(signature, arguments, 0));
  for (const auto& [known, method] : kMethods) {
    if (known == name)
      return fmt::format("{}.{}({})", arguments[0], method, argument_list(signature, arguments, 1));
  }
  if (std::ranges::count(kAsInSchema, name) == 0) return std::nullopt;
  if (op.name.ends_with('_'))
    return fmt::format("{}.{}_({})", arguments[0], name, argument_list(signature, arguments, 1));
  return fmt::format("torch.{}({})", name, argument_list(signature, arguments, 0));
}

std::string exact_spelling(const Operator& op, const Signature& signature,
                           const std::vector<std::string>& arguments) {
  std::string path = op.name;
  path.replace(path.find("::"), 2, ".");
  const auto overload = op.overload.empty() || op.overload == "from" ? "" : "." + op.overload;
  return fmt::format("torch.ops.{}{}({})", path, overload, argument_list(signature, arguments, 0));
}

}  // namespace torchrepro::minimizer
