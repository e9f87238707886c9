#include "pytorch/ops/dropout.h"

namespace torchrepro::ops {

std::optional<MaskedDropout> with_known_mask(const Capture& capture, const Op& op) {
  if (operator_of(capture, op).name != "aten::native_dropout" || !op.random ||
      op.results.size() != 2) {
    return std::nullopt;
  }
  const auto* output = op.results[0].as<View>();
  const auto* mask = op.results[1].as<View>();
  const auto* rate = find_argument(capture, op, "p")->as<double>();
  if (output == nullptr || mask == nullptr || rate == nullptr || *rate >= 1) return std::nullopt;
  // The backward op multiplies by the mask and the scale, just as the forward op does.
  auto call = bind_call({.op = "aten::native_dropout_backward",
                         .positional = {op.arguments[0], {*mask}, {1 / (1 - *rate)}},
                         .results = {{*output}}});
  return call ? std::optional(MaskedDropout{*mask, *output, std::move(*call)}) : std::nullopt;
}

}  // namespace torchrepro::ops
