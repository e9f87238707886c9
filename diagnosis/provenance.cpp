#include "diagnosis/provenance.h"

#include <algorithm>

#include "diagnosis/phrases.h"
#include "replayer/judgement.h"

namespace torchrepro {
namespace {

std::string list_samples(const std::vector<int64_t>& samples) {
  return list_of(samples, [](int64_t index) { return fmt::format("dataset[{}]", index); });
}

std::string from_batch(const Origin& origin, const std::string& then) {
  const auto inside =
      fmt::format("at {} in the batch's tensor", describe_position(origin.position));
  if (!origin.samples) {
    return fmt::format("It came from the DataLoader{}{}{} Its dataset index is not known.",
                       origin.position.empty() ? "" : ", " + inside,
                       then.starts_with(',') ? "" : ",", then);
  }
  const bool one = origin.samples->size() == 1;
  auto place = origin.row && one ? fmt::format(", row {} of the batch", *origin.row) : "";
  if (one && origin.position.size() > 1) place += ", " + inside;
  return fmt::format("{}{}. {} came from the DataLoader{}", list_samples(*origin.samples), place,
                     one ? "It" : "The first", then);
}

std::string parameter_holding(const Capture& capture, const Op& op, const View& wanted) {
  std::string name = "self";
  for (size_t i = op.arguments.size(); i-- > 0;) {
    for_each_view(op.arguments[i], [&](const View& view) {
      if (view == wanted) name = operator_of(capture, op).parameters[i].name;
    });
  }
  return name == "self" ? "input" : name;
}

}  // namespace

std::string describe_origin(const Capture& capture, const Failed& failure, const Origin& origin) {
  auto chain = origin.changed_by;
  std::erase(chain, failure.op);
  std::ranges::reverse(chain);
  const auto ops = describe_ops(capture, chain);
  const std::string then = ops.empty() ? " unchanged." : ", and was changed by " + ops + ".";
  switch (origin.kind) {
    case Origin::Kind::kUnknown: return "";
    case Origin::Kind::kBatch: return from_batch(origin, then);
    case Origin::Kind::kWeight: return "It came from a weight" + then;
    case Origin::Kind::kInput:
      return "It came from a tensor that no recorded op or DataLoader made" +
             (ops.empty() ? "." : then);
    case Origin::Kind::kConstant:
      return ops.empty() ? "" : "It was made by " + ops + ", not read from data.";
    case Origin::Kind::kComputed: break;
  }
  auto computed = ops.empty() ? "" : "It was computed by " + ops + ".";
  if (!origin.samples) return computed;
  return fmt::format("{}: with another sample's data in {}, the value is healthy. {}",
                     list_samples(*origin.samples),
                     origin.samples->size() == 1 ? "its row" : "their rows", computed);
}

std::string describe_non_finite(const Capture& capture, const Failed& failure) {
  const NonFinite& found = failure.non_finite.value();
  const Op& op = capture.ops[failure.op.value()];
  const bool came_in = found.source == NonFinite::Source::kCameIn;
  const auto views = came_in ? reads_of(capture, op) : writes_of(capture, op);
  const View* view = found.tensor < views.size() ? &views[found.tensor] : nullptr;
  auto text = fmt::format(
      "{}{} = {}", came_in && view != nullptr ? parameter_holding(capture, op, *view) : "output",
      describe_position(found.position), replayer::to_string(found.value));
  if (!found.operands.empty()) {
    text += ", from " + list_of(found.operands, [](const auto& operand) {
              return operand.first + " = " + replayer::to_string(operand.second);
            });
  }
  text += '.';
  if (const int64_t all = view != nullptr ? element_count(view->sizes) : 0;
      found.count > 0 && all > 1) {
    text += fmt::format(" {} of {} {} bad.", found.count, all, found.count == 1 ? "is" : "are");
  }
  if (found.source == NonFinite::Source::kReceived) text += " What this rank sent was finite.";
  return text;
}

std::string describe_spread(const Capture& capture, const NonFinite& found) {
  return found.spread_by.empty() ? "" : "through " + describe_ops(capture, found.spread_by);
}

}  // namespace torchrepro
