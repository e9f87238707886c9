#include "replayer/report/origin_text.h"

#include <algorithm>

#include "base/text.h"
#include "formats/kernel_launch.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/report/sample_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

using ops::Role;

std::string name_tensor(const Origin& origin) {
  return origin.field.empty() ? "the batch's tensor" : printable(origin.field);
}

// `ImageFolder[13], row 1 of batch["ids"], at [1, 2]`
std::string place_in_batch(const Loader* loader, const Origin& origin) {
  const bool one = origin.samples->size() == 1;
  auto text = list_samples(loader, *origin.samples);
  text += one && origin.row ? fmt::format(", row {} of {}", *origin.row, name_tensor(origin))
                            : ", in " + name_tensor(origin);
  if (one && origin.position.size() > 1) text += ", at " + describe_position(origin.position);
  return text;
}

// " at [1, 2] in batch[0]"
std::string at_place_in_tensor(const Origin& origin) {
  return (origin.position.empty() ? "" : " at " + describe_position(origin.position)) + " in " +
         name_tensor(origin);
}

// For a value that the dataset did not return as it is.
std::string describe_producer(const Capture& capture, const Origin& origin) {
  const auto at = at_place_in_tensor(origin);
  switch (origin.produced_by) {
    case Origin::Producer::kDataset: break;
    case Origin::Producer::kCollatorComputed:
      return fmt::format("It is{}, a tensor that the collate function computed.", at);
    case Origin::Producer::kCollatorPadding:
      return fmt::format("It is the value that the collate function pads with,{}.", at);
    case Origin::Producer::kCollatorInserted:
      return fmt::format("The collate function put it{}. It was not found in that row's sample.",
                         at);
    case Origin::Producer::kUnrecordedEdit:
      return fmt::format(
          "It is{}, which was edited after the DataLoader returned it, through "
          "NumPy or other code that runs no op. So no sample is named.",
          at);
    case Origin::Producer::kEarlierEdit: {
      const Frame* frame = source_of(capture, origin.edit_frame);
      return fmt::format(
          "The batch shares its memory with the dataset, and the job wrote to that memory in "
          "place{} when it last had it. So no sample is named.",
          frame != nullptr ? ", at " + place_of(capture, *frame) + "," : "");
    }
  }
  return "";
}

// `ops` are those that changed the value after the DataLoader.
std::string from_batch(const Capture& capture, const Loader* loader, const Origin& origin,
                       const std::string& ops) {
  if (origin.produced_by == Origin::Producer::kDataset) {
    const auto then = ops.empty() ? " unchanged." : ", and was changed by " + ops + ".";
    if (origin.samples && !origin.by_trial) {
      return fmt::format("{}. {} came from the DataLoader{}", place_in_batch(loader, origin),
                         origin.samples->size() == 1 ? "It" : "The first", then);
    }
    return fmt::format("The value came from the DataLoader ({}){}{}",
                       at_place_in_tensor(origin).substr(1), then,
                       origin.by_trial ? "" : " Its dataset index is not known.");
  }
  auto text = describe_producer(capture, origin);
  if (!ops.empty()) text += " It was then changed by " + ops + ".";
  if (!origin.samples || origin.by_trial) return text;
  const auto samples = list_samples(loader, *origin.samples);
  if (origin.by_length)
    return fmt::format("{} Only {} is short enough to be padded; its own values are valid.", text,
                       samples);
  return origin.produced_by == Origin::Producer::kCollatorComputed
             ? fmt::format("{} Only the row of {} has a bad value.", text, samples)
             : fmt::format("{} Other bad values are in {}.", text, samples);
}

std::string parameter_holding(const Capture& capture, const Op& op, const View& wanted) {
  std::string name = "self";
  for (size_t i = op.arguments.size(); i-- > 0;) {
    for_each_view(op.arguments[i], [&](const View& view) {
      if (view == wanted) name = operator_of(capture, op).parameters[i].name;
    });
  }
  return std::string(parameter_display_name(name));
}

std::string describe_source_of_value(const Capture& capture, const Loader* loader,
                                     const Failed& failure, const Origin& origin) {
  auto chain = origin.changed_by;
  std::erase(chain, failure.op);
  std::ranges::reverse(chain);
  const auto ops = describe_ops(capture, chain);
  const std::string then = ops.empty() ? " unchanged." : ", and was changed by " + ops + ".";
  switch (origin.kind) {
    case Origin::Kind::kUnknown:
      return origin.unrecorded_write ? "The recorded ops left another value there, so it was "
                                       "written by something else, such as NumPy or an extension."
                                     : "";
    case Origin::Kind::kBatch: return from_batch(capture, loader, origin, ops);
    case Origin::Kind::kWeight: return "It came from a weight" + then;
    case Origin::Kind::kInput:
      return "It came from a tensor that no recorded op made" + (ops.empty() ? "." : then) +
             " Samples are tracked only through a DataLoader.";
    case Origin::Kind::kConstant:
      return ops.empty() ? "" : "It was made by " + ops + ", not read from data.";
    case Origin::Kind::kComputed: break;
  }
  auto computed = ops.empty() ? "" : "It was computed by " + ops + ".";
  // Of kernels that are not recorded, it is known only which tensors they could write to.
  if (!chain.empty() && is_opaque_launch(capture, capture.ops[chain.front()])) {
    const auto later = describe_ops(capture, {chain.begin() + 1, chain.end()});
    computed = fmt::format("It came from a tensor that {} may have written{}.",
                           describe_ops(capture, {chain.front()}),
                           later.empty() ? "" : ", and was changed by " + later);
  }
  if (!origin.samples || origin.by_trial) return computed;
  return fmt::format("{}: with another sample's data in {}, the value is healthy. {}",
                     list_samples(loader, *origin.samples),
                     origin.samples->size() == 1 ? "its row" : "their rows", computed);
}

}  // namespace

Shape position_in_argument(const ops::CheckedOperand& operand, const BadElement& bad_element) {
  Shape position = bad_element.position;
  if (operand.row) position.insert(position.begin(), *operand.row);
  return position;
}

std::string headline_of(const Capture& capture, const Failed& failure) {
  const auto operand = operand_of(capture, failure);
  if (!operand || !failure.bad_element) return printable(failure.message);
  const auto value = to_string(failure.bad_element->value);
  const int64_t limit = operand->limit.value_or(0);
  switch (operand->check->role) {
    case Role::kLabel:
      if (!operand->limit) return fmt::format("label {} is negative", value);
      return fmt::format("label {} is out of range for {} {}", value, limit,
                         limit == 1 ? "class" : "classes");
    case Role::kToken:
      return fmt::format("id {} is out of range for an embedding of {}", value,
                         count_of(limit, "row"));
    case Role::kIndex: return fmt::format("index {} is out of range for size {}", value, limit);
    case Role::kCount: return fmt::format("count {} is not valid", value);
    default: return printable(failure.message);
  }
}

std::string describe_bad_element(const ops::CheckedOperand& operand,
                                 const BadElement& bad_element) {
  auto text = fmt::format(
      "{}{}{} = {}; valid {} are {}.", parameter_display_name(operand.check->operand),
      operand.holds_coordinates ? ".indices()" : "",
      describe_position(position_in_argument(operand, bad_element)), to_string(bad_element.value),
      operand.check->role == Role::kLabel ? "labels" : "values", valid_values(operand));
  if (const int64_t all = element_count(operand.view.sizes); bad_element.count && all > 1) {
    text += fmt::format(" {} of {}{} {} bad.", *bad_element.count, all,
                        operand.row ? " in that row" : "", bad_element.count == 1 ? "is" : "are");
  }
  return text;
}

std::string describe_origin(const Capture& capture, const Failed& failure,
                            const Diagnosis& diagnosis) {
  const Origin& origin = diagnosis.origin;
  const Loader* loader = loader_behind(capture, diagnosis);
  auto text = describe_source_of_value(capture, loader, failure, origin);
  if (!origin.by_trial || !origin.samples) return text;
  const bool one = origin.samples->size() == 1;
  return fmt::format("{}: {} when collated alone, and the batch passes without {}. {}",
                     list_samples(loader, *origin.samples), one ? "it fails" : "each fails",
                     one ? "it" : "them", text);
}

std::string describe_non_finite(const Capture& capture, const Failed& failure) {
  const NonFinite& found = failure.non_finite.value();
  const Op& op = capture.ops[failure.op.value()];
  const bool came_in = found.source == NonFinite::Source::kAlreadyInInput;
  const auto views = came_in ? reads_of(capture, op) : writes_of(capture, op);
  const View* view = found.tensor < views.size() ? &views[found.tensor] : nullptr;
  auto text = fmt::format(
      "{}{} = {}", came_in && view != nullptr ? parameter_holding(capture, op, *view) : "output",
      describe_position(found.position), to_string(found.value));
  if (!found.operands.empty()) {
    text += ", from " + list_of(found.operands, [](const auto& operand) {
              return operand.first + " = " + to_string(operand.second);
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

std::string describe_divergence(const Capture& capture, const Divergence& divergence) {
  const Op& op = capture.ops[divergence.op];
  const auto value =
      to_string(divergence.on_device) +
      (divergence.position.empty() ? "" : " at " + describe_position(divergence.position));
  return fmt::format(
      fmt::runtime(divergence.repeated
                       ? "{}{} returns {} on the GPU, and {} on the CPU from the same inputs. "
                         "Rounding does not explain that."
                       : "The result of {}{} held {} in the job, and the CPU computes {} from the "
                         "saved inputs. Rounding does not explain that: a kernel returned a wrong "
                         "value, or code that is not recorded wrote one."),
      short_name(capture, op), at_place(capture, op), value, to_string(divergence.on_cpu));
}

}  // namespace torchrepro
