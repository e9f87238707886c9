#include "replayer/analysis/nan/watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "replayer/analysis/bad_element_text.h"

namespace torchrepro::analysis {
namespace {

int severity_of(const std::optional<NonFinite>& found) {
  return !found ? 0 : std::isnan(found->value) ? 2 : 1;
}

// Returns the worst element of several tensors, with `tensor` set to the index of the tensor that
// holds it.
std::optional<NonFinite> worst_among(const std::vector<at::Tensor>& tensors) {
  std::optional<NonFinite> worst;
  for (size_t i = 0; i < tensors.size(); ++i) {
    auto found = worst_element(tensors[i]);
    if (severity_of(found) <= severity_of(worst)) continue;
    found->tensor = i;
    worst = std::move(found);
  }
  return worst;
}

std::vector<at::Tensor> watched_tensors(const Op& op, const torch::jit::Stack& results,
                                        replayer::Memory& memory) {
  std::vector<at::Tensor> tensors;
  if (op.watch.in_argument) {
    for_each_view(op.arguments[op.watch.slot],
                  [&](const View& view) { tensors.push_back(memory.tensor(view)); });
  } else if (op.watch.slot < results.size()) {
    const auto& result = results[op.watch.slot];
    if (result.isTensor()) tensors = {result.toTensor()};
    if (result.isTensorList()) tensors = result.toTensorVector();
  }
  return tensors;
}

}  // namespace

std::optional<Failed> check_watch(const Capture& capture, size_t index, const Inputs& inputs,
                                  const torch::jit::Stack& results, replayer::Memory& memory) {
  const Op& op = capture.ops[index];
  std::vector<at::Tensor> read;
  for (const auto& [view, values] : inputs) read.push_back(values);
  const auto given = worst_among(read);
  auto found = worst_among(watched_tensors(op, results, memory));
  if (!found) return std::nullopt;

  std::string message;
  if (op.watch.kind == Watch::Kind::kMakes) {
    found->source = NonFinite::Source::kMade;
    found->operands = operands_at(capture, op, inputs, found->position, found->tensor);
    if (severity_of(given) >= severity_of(found)) return std::nullopt;
    message = first_nan_message(capture, op, *found);
    if (given) {
      found->made_from = given->value;
      message += " from " + to_string(given->value);
    }
  } else {
    if (!given) return std::nullopt;
    const double returned = std::exchange(found, given)->value;
    found->source = NonFinite::Source::kAlreadyInInput;
    const auto views = reads_of(capture, op);
    found->tensor = std::ranges::find(views, inputs[found->tensor].first) - views.begin();
    message = fmt::format("{}, and returns {}", first_nan_message(capture, op, *found),
                          std::isnan(returned) ? "nan" : "inf");
  }
  return Failed{.op = index, .message = message, .non_finite = std::move(found)};
}

}  // namespace torchrepro::analysis
