#include "replayer/analysis/nan/non_finite.h"

#include <ATen/ops/view_as_real.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "pytorch/ops/display_name.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/engine/kernel.h"

namespace torchrepro::analysis {

bool can_be_non_finite(DType dtype) { return !is_discrete(dtype); }

at::Tensor comparable(const at::Tensor& tensor) {
  auto values = tensor.cpu();
  if (values.is_complex()) {
    // Each element becomes the larger magnitude of its two parts, or NaN if either part is NaN.
    const auto parts = at::view_as_real(values.to(at::kComplexDouble).resolve_conj());
    return parts.abs().amax(-1);
  }
  return values.element_size() == 1 ? values.to(at::kFloat) : values;
}

at::Tensor elements_like(const at::Tensor& tensor, double value) {
  return std::isnan(value) ? comparable(tensor).isnan() : comparable(tensor).isinf();
}

double worst_value(const at::Tensor& tensor) {
  const auto values =
      tensor.is_complex() || tensor.element_size() == 1 ? comparable(tensor) : tensor;
  // A finite sum proves that every element is finite, which is the common case.
  if (std::isfinite(values.sum().item<double>())) return 0;
  if (values.isnan().any().item<bool>()) return NAN;
  return values.isinf().any().item<bool>() ? INFINITY : 0;
}

std::optional<NonFinite> worst_element(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != c10::kStrided ||
      !(tensor.is_floating_point() || tensor.is_complex())) {
    return std::nullopt;
  }
  if (std::isfinite(worst_value(tensor))) return std::nullopt;
  const auto values = comparable(tensor);
  for (const double kind : {NAN, INFINITY}) {
    const auto bad = elements_like(values, kind).flatten();
    const auto count = bad.count_nonzero().item<int64_t>();
    if (count == 0) continue;
    const auto first = bad.to(at::kByte).argmax().item<int64_t>();
    return NonFinite{.value = values.flatten()[first].item<double>(),
                     .position = unravel(first, values.sizes().vec()),
                     .count = count};
  }
  return std::nullopt;
}

Inputs copy_inputs(const Capture& capture, const Op& op, replayer::Memory& memory) {
  Inputs inputs;
  for_each_read(capture, op, [&](const View& view) {
    if (can_be_non_finite(view.dtype) && is_known(memory.certainty(view))) {
      inputs.emplace_back(view, memory.tensor(view).cpu().clone());
    }
  });
  return inputs;
}

std::vector<std::pair<std::string, double>> operands_at(const Capture& capture, const Op& op,
                                                        const Inputs& inputs, const Shape& position,
                                                        size_t item) {
  const Operator& recorded = operator_of(capture, op);
  std::vector<std::pair<std::string, double>> operands;
  const bool foreach = ops::is_foreach(recorded.name);
  if (!foreach && !replayer::find_op(recorded).hasTag(at::Tag::pointwise)) return operands;
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    const auto* list = op.arguments[i].as<Value::List>();
    const auto* view =
        (list != nullptr && item < list->size() ? (*list)[item] : op.arguments[i]).as<View>();
    if (view == nullptr || view->sizes.size() > position.size()) continue;
    const auto input = std::ranges::find(inputs, *view, &Inputs::value_type::first);
    if (input == inputs.end()) continue;
    auto element = comparable(input->second);
    for (const int64_t at : std::span(position).last(view->sizes.size())) {
      element = element[std::min(at, element.size(0) - 1)];
    }
    const auto& name = recorded.parameters[i].name;
    operands.emplace_back(name == "self" ? "input" : name, element.item<double>());
  }
  return operands;
}

std::string nan_check_message(const Capture& capture, const Op& nan_check, double value) {
  const Value* name = find_argument(capture, nan_check, "name");
  const auto* text = name != nullptr ? name->as<std::string>() : nullptr;
  return fmt::format("{} holds {}", text != nullptr ? *text : "a tensor", to_string(value));
}

std::string first_nan_message(const Capture& capture, const Op& op, const NonFinite& found) {
  using enum NonFinite::Source;
  return fmt::format("{} {} {}", ops::display_name(capture, op),
                     found.source == kMade       ? "makes"
                     : found.source == kReceived ? "receives"
                                                 : "is given",
                     to_string(found.value));
}

}  // namespace torchrepro::analysis
