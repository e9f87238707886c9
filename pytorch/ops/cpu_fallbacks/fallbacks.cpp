#include "pytorch/ops/cpu_fallbacks/fallbacks.h"

#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <map>

#include "pytorch/ops/names.h"

namespace torchrepro::ops::cpu_fallbacks {
namespace {

// Each row is the name of a parameter that passes private state between an accelerator's kernels.
constexpr std::string_view kPrivateState[] = {"reserve",       "reserveSpace", "weight_buf",
                                              "dropout_state", "philox_seed",  "philox_offset",
                                              "logsumexp"};

bool is_narrow(c10::ScalarType dtype) { return dtype == at::kHalf || dtype == at::kBFloat16; }

}  // namespace

std::vector<Fallback> all() {
  std::vector<Fallback> fallbacks;
  for (const auto family : {attention(), norms(), others(), rnn(), rnn_cells()}) {
    fallbacks.insert(fallbacks.end(), family.begin(), family.end());
  }
  return fallbacks;
}

const Fallback* find(std::string_view full_name) {
  static const auto fallbacks = [] {
    std::map<std::string, Fallback, std::less<>> by_name;
    for (const auto& fallback : all())
      by_name[std::string(kAtenPrefix).append(fallback.op)] = fallback;
    return by_name;
  }();
  const auto found = fallbacks.find(full_name);
  return found == fallbacks.end() ? nullptr : &found->second;
}

bool ignores(std::string_view parameter) {
  return std::ranges::count(kPrivateState, parameter) > 0;
}

bool is_dropout(std::string_view parameter) {
  return parameter == "dropout" || parameter == "dropout_p";
}

at::Tensor widened(const at::Tensor& tensor) {
  return tensor.defined() && is_narrow(tensor.scalar_type()) ? tensor.to(at::kFloat) : tensor;
}

// In CUDA's embedding_bag, the first bag starts at 0 and the last bag runs to the end, whatever the
// offsets say.
void adapt_cuda_arguments(const c10::FunctionSchema& schema, c10::Stack& stack) {
  const Arguments in(schema, stack);
  if (!in["include_last_offset"].isBool() || !in["offsets"].isTensor()) return;
  const auto offsets = in.tensor("offsets").clone();
  if (offsets.dim() != 1 || offsets.numel() == 0) return;
  if (in["include_last_offset"].toBool()) offsets[-1].fill_(in.tensor("indices").numel());
  offsets[0].zero_();
  stack.at(schema.argumentIndexWithName("offsets").value()) = offsets;
}

bool run_widened(const c10::OperatorHandle& op, c10::Stack& stack) {
  c10::Stack wide = stack;
  std::vector<std::pair<at::Tensor, at::Tensor>> converted;
  for (size_t i = 0; i < wide.size(); ++i) {
    const auto& argument = op.schema().arguments()[i];
    if (wide[i].isTensor() && !widened(wide[i].toTensor()).is_same(wide[i].toTensor())) {
      wide[i] = converted.emplace_back(wide[i].toTensor(), widened(wide[i].toTensor())).second;
    } else if (argument.name() == "half_to_float") {
      wide[i] = false;
    } else if (argument.name() == "input_dtype" && is_narrow(wide[i].toScalarType())) {
      wide[i] = at::kFloat;
      converted.emplace_back();
    }
  }
  if (converted.empty()) return false;
  op.callBoxed(wide);
  // Copy every argument back, because schemas do not declare every write. An argument that was only
  // read keeps its values.
  for (const auto& [narrow, copy] : converted) {
    if (narrow.defined() && narrow.sizes() == copy.sizes() && narrow.is_non_overlapping_and_dense())
      narrow.copy_(copy);
  }
  stack = std::move(wide);
  return true;
}

std::vector<at::Tensor> gradients(
    const std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>& forward,
    std::vector<at::Tensor> inputs, const std::vector<at::Tensor>& result_gradients) {
  const c10::impl::ForceDispatchKeyGuard with_autograd(c10::default_included_set,
                                                       c10::default_excluded_set);
  const c10::AutoGradMode recording(true);
  std::vector<at::Tensor> leaves;
  for (auto& input : inputs) {
    if (input.defined()) leaves.push_back(input = widened(input.detach()).clone().requires_grad_());
  }
  const auto results = forward(inputs);
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> root_gradients;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined() || !result_gradients.at(i).defined()) continue;
    roots.push_back(results[i]);
    root_gradients.push_back(widened(result_gradients[i]));
  }
  auto found = roots.empty() ? std::vector<at::Tensor>(leaves.size())
                             : torch::autograd::grad(roots, leaves, root_gradients, false, false,
                                                     /*allow_unused=*/true);
  auto next = found.begin();
  for (auto& input : inputs) {
    if (!input.defined()) continue;
    input = next->defined() ? *next : at::zeros_like(input);
    ++next;
  }
  return inputs;
}

}  // namespace torchrepro::ops::cpu_fallbacks
