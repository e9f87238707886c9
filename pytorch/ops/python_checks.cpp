#include "pytorch/ops/python_checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "pytorch/ops/cpu_fallbacks/fallbacks.h"
#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

using cpu_fallbacks::Arguments;
using ErrorMessage = std::optional<std::string>;

std::string as_torch_size(const at::Tensor& tensor) {
  return fmt::format("torch.Size({})", tensor.sizes().vec());
}

std::string_view dtype_name(const at::Tensor& tensor) {
  return info(static_cast<DType>(tensor.scalar_type())).name;
}

int64_t spatial_size(const at::Tensor& input) {
  return element_count(input.sizes().slice(std::min<int64_t>(input.dim(), 2)));
}

constexpr std::string_view kOneValue =
    "Expected more than 1 value per channel when training, got input size ";

ErrorMessage batch_norm(const Arguments& call) {
  const auto input = call.tensor("input");
  if (!call["training"].toBool() || input.dim() == 0 || input.size(0) * spatial_size(input) != 1)
    return std::nullopt;
  return std::string(kOneValue) + as_torch_size(input);
}

ErrorMessage group_norm(const Arguments& call) {
  const auto input = call.tensor("input");
  const int64_t groups = call["num_groups"].toInt();
  if (input.dim() < 2 || groups <= 0) return std::nullopt;
  Shape sizes = input.sizes().vec();
  sizes[0] = sizes[0] * sizes[1] / groups;
  sizes[1] = groups;
  if (sizes[0] * spatial_size(input) != 1) return std::nullopt;
  return fmt::format("{}{}", kOneValue, sizes);
}

ErrorMessage instance_norm(const Arguments& call) {
  const auto input = call.tensor("input");
  if (!call["use_input_stats"].toBool() || spatial_size(input) != 1) return std::nullopt;
  return "Expected more than 1 spatial element when training, got input size " +
         as_torch_size(input);
}

ErrorMessage loss_of_probabilities(const Arguments& call) {
  const auto input = call.tensor("self");
  const auto target = call.tensor("target");
  if (input.sizes() == target.sizes()) return std::nullopt;
  return fmt::format(
      "Using a target size ({}) that is different to the input size ({}) is deprecated. Please "
      "ensure they have the same size.",
      as_torch_size(target), as_torch_size(input));
}

ErrorMessage loss_of_logits(const Arguments& call) {
  const auto input = call.tensor("self");
  const auto target = call.tensor("target");
  if (input.sizes() == target.sizes()) return std::nullopt;
  return fmt::format("Target size ({}) must be the same as input size ({})", as_torch_size(target),
                     as_torch_size(input));
}

ErrorMessage recurrent(std::string_view op, const Arguments& call) {
  const auto input = call.tensor("input");
  if (!input.defined() || input.dim() != 3) return std::nullopt;
  const auto weights = call["params"].toTensorVector();
  const auto module =
      weights.size() < 2 ? std::nullopt
                         : recurrent_module(op, weights[0].sizes().vec(), weights[1].sizes().vec());
  if (!module) return std::nullopt;
  if (input.scalar_type() != weights[0].scalar_type()) {
    return fmt::format(
        "RNN input dtype (torch.{0}) does not match weight dtype (torch.{1}). Convert input: "
        "input.to(torch.{1}), or convert model: model.to(torch.{0})",
        dtype_name(input), dtype_name(weights[0]));
  }
  if (input.size(-1) != module->input_size) {
    return fmt::format("input.size(-1) must be equal to input_size. Expected {}, got {}",
                       module->input_size, input.size(-1));
  }
  const bool has_cell = call["hx"].isList();
  const auto states = has_cell ? call["hx"].toTensorVector() : std::vector{call.tensor("hx")};
  if (states.size() != (has_cell ? 2 : 1)) return std::nullopt;
  for (size_t i = 0; i < states.size(); ++i) {
    const Shape expected = {
        call["num_layers"].toInt() * (call["bidirectional"].toBool() ? 2 : 1),
        input.size(call["batch_first"].toBool() ? 0 : 1),
        i == 0 && module->proj_size > 0 ? module->proj_size : module->hidden_size};
    if (states[i].dim() != 3) return std::nullopt;
    if (states[i].sizes() == expected) continue;
    return fmt::format("Expected hidden{} size ({}), got {}",
                       has_cell ? fmt::format("[{}]", i) : "", fmt::join(expected, ", "),
                       states[i].sizes().vec());
  }
  return std::nullopt;
}

// Each row names an op, and the function that repeats torch.nn.functional's checks for that op.
constexpr std::pair<std::string_view, ErrorMessage (*)(const Arguments&)> kPythonChecks[] = {
    {"batch_norm", batch_norm},
    {"group_norm", group_norm},
    {"instance_norm", instance_norm},
    {"binary_cross_entropy", loss_of_probabilities},
    {"binary_cross_entropy_with_logits", loss_of_logits},
};

struct RecurrentRow {
  std::string_view op;
  int64_t gates;
  RecurrentModule module;
};

// Each row gives a recurrent op, the number of gates in its weights, and the module that calls it.
constexpr RecurrentRow kRecurrent[] = {{"lstm", 4, {"LSTM"}},
                                       {"gru", 3, {"GRU"}},
                                       {"rnn_tanh", 1, {"RNN"}},
                                       {"rnn_relu", 1, {"RNN", "relu"}}};

}  // namespace

std::optional<RecurrentModule> recurrent_module(std::string_view op, const Shape& input_weight,
                                                const Shape& hidden_weight) {
  const auto* row = std::ranges::find(kRecurrent, table_name(op), &RecurrentRow::op);
  if (row == std::end(kRecurrent) || input_weight.size() != 2 || hidden_weight.size() != 2 ||
      input_weight[0] % row->gates != 0 || input_weight[0] != hidden_weight[0]) {
    return std::nullopt;
  }
  RecurrentModule module = row->module;
  module.input_size = input_weight[1];
  module.hidden_size = input_weight[0] / row->gates;
  if (module.name == "LSTM" && hidden_weight[1] < module.hidden_size) {
    module.proj_size = hidden_weight[1];
  } else if (hidden_weight[1] != module.hidden_size) {
    return std::nullopt;
  }
  return module.input_size > 0 && hidden_weight[1] > 0 ? std::optional(module) : std::nullopt;
}

std::optional<std::string> python_argument_error(const c10::FunctionSchema& schema,
                                                 const torch::jit::Stack& arguments) {
  const auto name = table_name(schema.name());
  for (const auto& [op, check] : kPythonChecks) {
    if (op == name) return check({schema, arguments});
  }
  if (std::ranges::count(kRecurrent, name, &RecurrentRow::op) == 0) return std::nullopt;
  return recurrent(schema.name(), {schema, arguments});
}

void check_as_python_does(const c10::FunctionSchema& schema, const torch::jit::Stack& arguments) {
  if (const auto message = python_argument_error(schema, arguments))
    throw std::runtime_error(*message);
}

}  // namespace torchrepro::ops
