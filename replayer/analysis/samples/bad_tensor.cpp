#include "replayer/analysis/samples/bad_tensor.h"

#include <cmath>

#include "formats/kernel_launch.h"
#include "replayer/analysis/nan/non_finite.h"
#include "replayer/engine/rules.h"

namespace torchrepro::analysis {
namespace {

std::optional<BadTensor> tensor_with_suspect(const Capture& capture, size_t op,
                                             const std::optional<SuspectElement>& suspect) {
  if (!suspect) return std::nullopt;
  const View view = named_tensors_of(capture, capture.ops[op]).at(suspect->tensor).view;
  const double value = as_real(suspect->value);
  if (std::isnan(value)) {
    return BadTensor{op,
                     false,
                     view,
                     suspect->position,
                     /*has_one_bad_element=*/false,
                     [value](const at::Tensor& values) { return elements_like(values, value); }};
  }
  // The same value may be harmless in another place.
  const int64_t index =
      address_of(contiguous_view(0, DType::kUInt8, view.sizes), suspect->position);
  return BadTensor{op,
                   false,
                   view,
                   suspect->position,
                   /*has_one_bad_element=*/true,
                   [value, index](const at::Tensor& values) {
                     const at::Tensor is_same = values.cpu().to(at::kDouble).eq(value).flatten();
                     const at::Tensor mask = is_same.new_zeros(is_same.sizes());
                     mask[index].copy_(is_same[index]);
                     return mask.view(values.sizes()).to(values.device());
                   }};
}

}  // namespace

std::optional<BadTensor> bad_tensor_of(const Capture& capture, const Failed& failure) {
  if (!failure.op) return std::nullopt;
  if (const auto operand = operand_of(capture, failure); operand && failure.bad_element) {
    // These rules are about a count or a sum, so no single element is to blame.
    if (operand->check->rule == ops::Rule::kMask || operand->check->rule == ops::Rule::kTotal)
      return std::nullopt;
    return BadTensor{*failure.op,
                     false,
                     operand->view,
                     failure.bad_element->position,
                     !(failure.bad_element->count > 1),
                     [operand](const at::Tensor& values) {
                       return replayer::bad_elements_in(*operand, values);
                     }};
  }
  const Op& op = capture.ops[*failure.op];
  if (failure.fault) return tensor_with_suspect(capture, *failure.op, failure.fault->suspect);
  const auto& found = failure.non_finite;
  if (!found || found->source == NonFinite::Source::kReceived ||
      op.watch.kind != Watch::Kind::kNone)
    return std::nullopt;
  const bool made = found->source == NonFinite::Source::kMade;
  return BadTensor{*failure.op,
                   made,
                   (made ? writes_of(capture, op) : reads_of(capture, op)).at(found->tensor),
                   found->position,
                   found->count <= 1,
                   [value = found->value](const at::Tensor& values) {
                     return analysis::elements_like(values, value);
                   }};
}

void replay_to(const BadTensor& bad, replayer::Interpreter& interpreter) {
  interpreter.run_up_to(bad.op);
  if (bad.is_output) interpreter.execute(bad.op);
}

}  // namespace torchrepro::analysis
