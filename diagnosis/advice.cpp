#include "diagnosis/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace torchrepro {
namespace {

using ops::Role;

std::string for_label(int64_t value, const ops::CheckedOperand& operand) {
  const int64_t limit = operand.limit.value_or(0);
  if (value < 0 || (value == 255 && limit < 255)) {
    const std::string meaning = value == 255 ? "marks pixels to ignore" : "means \"ignore\"";
    if (operand.exempt) {
      return fmt::format("If {} {}, pass ignore_index={} to the loss.", value, meaning, value);
    }
    return fmt::format("If {} {}, filter those out before this op.", value, meaning);
  }
  if (value == limit) {
    return fmt::format(
        "If your labels run from 1 to {}, subtract 1. If there are {} classes, widen the last "
        "layer.",
        limit, limit + 1);
  }
  return fmt::format("Check how labels are encoded, or give the last layer at least {} outputs.",
                     value + 1);
}

std::string for_token(int64_t value, int64_t limit, const std::string& module,
                      const Origin& origin) {
  if (value < 0)
    return "An embedding takes no negative id. Replace padding and ignore markers by a real id "
           "first.";
  const auto last = module.substr(module.rfind('.') + 1);
  // Positions are counted out by the model. Tokens come with the data.
  if (origin.kind == Origin::Kind::kConstant || last.find("pos") != std::string::npos ||
      last == "wpe") {
    return fmt::format(
        "The sequence is longer than the position table. Truncate sequences to {} or fewer, or "
        "enlarge the table.",
        limit);
  }
  return fmt::format(
      "If a token was added to the vocabulary, give the table at least {} rows (in transformers, "
      "model.resize_token_embeddings(len(tokenizer))). Else check that the ids were made for this "
      "model.",
      value + 1);
}

struct Remedy {
  std::string_view op;  // Any op whose name has this in it.
  std::string_view text;
};

constexpr std::string_view kForMaskedRow =
    "If a row is masked out entirely, leave one position open, drop empty samples, or mask with "
    "torch.finfo(dtype).min.";
constexpr Remedy kRemedies[] = {
    {"softmax", kForMaskedRow},
    {"attention", kForMaskedRow},
    {"ctc_loss",
     "A target may be too long for its input. Drop such samples, or pass zero_infinity=True."},
    {"nll_loss",
     "If every label in the batch is ignored, the mean is 0/0. Skip such batches, or use "
     "reduction=\"sum\"."},
    {"aten::log", "Keep its argument above 0: add a small epsilon, clamp it, or mend the data."},
    {"sqrt", "Keep its argument above 0: add a small epsilon, or clamp it."},
    {"acos", "Clamp its argument to just inside -1 to 1."},
    {"asin", "Clamp its argument to just inside -1 to 1."},
    {"exp",
     "It overflows. Subtract the largest value first, or use logsumexp, softmax or softplus."},
    {"div", "Keep the divisor away from 0: add a small epsilon, or clamp it."},
    {"mean", "The mean of nothing is a NaN. Check whether a mask has selected no element."},
};

std::string for_non_finite(const Capture& capture, const Op& op, const NonFinite& found,
                           const Origin& origin) {
  if (found.source == NonFinite::Source::kReceived)
    return "Another rank made it. Replay the folder with all ranks' captures to find which.";
  if (found.source != NonFinite::Source::kMade) {
    return origin.kind == Origin::Kind::kWeight ? "The weight was bad before these steps. Check "
                                                  "the checkpoint or how it is initialised."
                                                : "Mend or drop the data, or replace such values "
                                                  "with torch.nan_to_num when it is loaded.";
  }
  const auto outputs = writes_of(capture, op);
  const bool half =
      found.tensor < outputs.size() && info(outputs[found.tensor].dtype).name == "float16";
  if (half && op.phase == Phase::kOptimizer) {
    return "In float16 an optimizer's eps and squared gradients round to 0. Keep the weights in "
           "float32 and use autocast, or use bfloat16.";
  }
  const auto is_zero = [](const auto& operand) { return operand.second == 0; };
  if (half && std::isinf(found.value) && std::ranges::none_of(found.operands, is_zero)) {
    return "float16 ends at 65504. Do this in float32, or use bfloat16.";
  }
  if (op.phase == Phase::kBackward) {
    return "This line's function has no finite slope at that value, as sqrt, a norm or log at 0. "
           "Add a small epsilon inside it: masking its result afterwards does not help.";
  }
  for (const auto& [name, text] : kRemedies) {
    if (operator_of(capture, op).name.find(name) != std::string::npos) return std::string(text);
  }
  return "";
}

std::string for_probability(const ops::CheckedOperand& operand, double value) {
  if (std::isnan(value))
    return "A NaN was made before this op. Look for a 0/0, a log(0) or a row that is masked out "
           "entirely.";
  if (operand.check->rule == ops::Rule::kDistribution) {
    return value == 0 ? "Every choice in this row has been ruled out. Leave at least one."
                      : "Pass probabilities, not logits: apply softmax first.";
  }
  if (operand.check->operand == "target") {
    return "Scale the targets to 0 to 1, and leave out any that mean \"ignore\": a weight of 0 "
           "does not exempt them.";
  }
  return "If these are logits, apply a sigmoid first, or use the loss that takes logits.";
}

std::string for_dtype(const Capture& capture, const Op& op) {
  for (const auto* check : ops::checks_of(operator_of(capture, op))) {
    const auto* view = find_argument(capture, op, check->operand)->as<View>();
    if (view != nullptr && check->bound.kind != ops::Bound::Kind::kNone &&
        check->rule != ops::Rule::kMask && info(view->dtype).kind != NumberKind::kInteger) {
      return fmt::format("'{}' is {}, and must be int64. Convert it with .long().", check->operand,
                         info(view->dtype).name);
    }
  }
  return "";
}

}  // namespace

std::string advise(const Capture& capture, const Failed& failure, const Origin& origin) {
  if (!failure.op) return "Replay with --mode blocking to find the op.";
  const Op& op = capture.ops[*failure.op];
  if (failure.non_finite) return for_non_finite(capture, op, *failure.non_finite, origin);
  const auto operand = operand_of(capture, failure);
  if (!operand || !failure.offence) return for_dtype(capture, op);
  const Number& number = failure.offence->value;
  const double real = std::visit([](auto value) { return static_cast<double>(value); }, number);
  const auto* whole = std::get_if<int64_t>(&number);
  if (whole != nullptr && (*whole == INT64_MIN || *whole == INT64_MAX)) {
    return "This is what a NaN or an inf becomes as an integer. Look at the floats that it was "
           "made from.";
  }
  switch (operand->check->role) {
    case Role::kLabel: return whole != nullptr ? for_label(*whole, *operand) : "";
    case Role::kToken:
      return whole != nullptr
                 ? for_token(*whole, operand->limit.value_or(0), module_of(capture, op), origin)
                 : "";
    case Role::kProbability: return for_probability(*operand, real);
    case Role::kIndex:
      return real < 0 ? "If negative values mark padding, clamp them to 0 and mask the result."
                      : "The index and the tensor that it selects from disagree on a size. Check "
                        "where each gets it.";
    case Role::kCount:
      if (real == 0)
        return "A sequence is empty. Drop such samples, or give them one padding element.";
      return "A count cannot be negative. Check the data that it is computed from, or clamp it at "
             "0.";
    case Role::kValue:
      if (operand->check->rule == ops::Rule::kZero) {
        return "The matrix is singular, or nearly so. Add a small multiple of the identity, or "
               "remove duplicate rows.";
      }
      return operand->check->rule == ops::Rule::kNonNegative && whole == nullptr
                 ? "If this value is learned, learn its logarithm or pass it through softplus."
                 : "";
  }
  return "";
}

}  // namespace torchrepro
