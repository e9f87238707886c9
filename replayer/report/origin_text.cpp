#include "replayer/report/origin_text.h"

#include "base/text.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/report/sample_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

// Returns the samples that the value was followed to. describe_origin itself names the samples that
// were found by collating each alone.
const SampleList* followed_samples(const OriginReport& origin) {
  const bool is_followed = origin.evidence != OriginReport::Evidence::kFailsAlone;
  return origin.samples && is_followed ? &*origin.samples : nullptr;
}

std::string name_batch_tensor(const OriginReport& origin) {
  return origin.field.empty() ? "the batch's tensor" : printable(origin.field);
}

// `ImageFolder[13], row 1 of batch["ids"], at [1, 2]`
std::string place_in_batch(const OriginReport& origin, const SampleList& samples) {
  const bool one = samples.indices.size() == 1;
  auto text = list_samples(samples);
  text += one && origin.row ? fmt::format(", row {} of {}", *origin.row, name_batch_tensor(origin))
                            : ", in " + name_batch_tensor(origin);
  if (one && origin.position.size() > 1) text += "," + at_position(origin.position);
  return text;
}

// " at [1, 2] in batch[0]"
std::string at_place_in_tensor(const OriginReport& origin) {
  return at_position(origin.position) + " in " + name_batch_tensor(origin);
}

// Ends a sentence that says where the value came from.
std::string and_was_changed(const OriginReport& origin) {
  return origin.path.empty() ? " unchanged."
                             : ", and was changed by " + describe_ops(origin.path) + ".";
}

// Says what put the value into the batch, if the dataset did not.
std::string describe_producer(const OriginReport& origin) {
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
          "It is{}, which was edited after the DataLoader returned it, through NumPy or other code "
          "that runs no op. So no sample is named.",
          at);
    case Origin::Producer::kEarlierEdit:
      return fmt::format(
          "The batch shares its memory with the dataset, and the job wrote to that memory in "
          "place{} when it last used the batch. So no sample is named.",
          origin.edited_at ? "," + at_place(origin.edited_at) + "," : "");
  }
  return "";
}

std::string describe_dataset_origin(const OriginReport& origin) {
  if (const SampleList* samples = followed_samples(origin)) {
    return fmt::format("{}. {} came from the DataLoader{}", place_in_batch(origin, *samples),
                       samples->indices.size() == 1 ? "It" : "The first", and_was_changed(origin));
  }
  const bool is_named = origin.evidence == OriginReport::Evidence::kFailsAlone;
  return fmt::format("The value came from the DataLoader ({}){}{}",
                     at_place_in_tensor(origin).substr(1), and_was_changed(origin),
                     is_named ? "" : " Its dataset index is not known.");
}

std::string describe_batch_origin(const OriginReport& origin) {
  if (origin.produced_by == Origin::Producer::kDataset) return describe_dataset_origin(origin);
  auto text = describe_producer(origin);
  if (!origin.path.empty()) text += " It was then changed by " + describe_ops(origin.path) + ".";
  const SampleList* samples = followed_samples(origin);
  if (samples == nullptr) return text;
  const auto names = list_samples(*samples);
  if (origin.evidence == OriginReport::Evidence::kOnlyPaddedSample)
    return fmt::format("{} Only {} is short enough to be padded; its own values are valid.", text,
                       names);
  return origin.produced_by == Origin::Producer::kCollatorComputed
             ? fmt::format("{} Only the row of {} has a bad value.", text, names)
             : fmt::format("{} Other bad values are in {}.", text, names);
}

std::string describe_computed_origin(const OriginReport& origin) {
  const auto& path = origin.path;
  auto text = path.empty() ? "" : "It was computed by " + describe_ops(path) + ".";
  // The trace says only which tensors an opaque launch could write to.
  if (!path.empty() && path.front().is_opaque_launch) {
    const auto later = describe_ops({path.begin() + 1, path.end()});
    text =
        fmt::format("It came from a tensor that {} may have written{}.", describe_op(path.front()),
                    later.empty() ? "" : ", and was changed by " + later);
  }
  const SampleList* samples = followed_samples(origin);
  if (samples == nullptr) return text;
  if (origin.evidence == OriginReport::Evidence::kOnlySample)
    return fmt::format("{}, the only sample in its batch. {}", list_samples(*samples), text);
  return fmt::format("{}: with another sample's data in {}, the value is valid. {}",
                     list_samples(*samples),
                     samples->indices.size() == 1 ? "its row" : "their rows", text);
}

std::string describe_kind_of_origin(const OriginReport& origin) {
  switch (origin.kind) {
    case Origin::Kind::kUnknown:
      if (!origin.has_unrecorded_write) break;
      return "The recorded ops left another value there, so it was written by something else, such "
             "as NumPy or an extension.";
    case Origin::Kind::kBatch: return describe_batch_origin(origin);
    case Origin::Kind::kWeight: return "It came from a weight" + and_was_changed(origin);
    case Origin::Kind::kInput:
      return "It came from a tensor that no recorded op made" +
             (origin.path.empty() ? "." : and_was_changed(origin)) +
             " Samples are tracked only through a DataLoader.";
    case Origin::Kind::kConstant:
      if (origin.path.empty()) break;
      return "It was made by " + describe_ops(origin.path) + ", not read from data.";
    case Origin::Kind::kComputed: return describe_computed_origin(origin);
  }
  return "";
}

}  // namespace

std::string describe_bad_value(const BadValueReport& bad) {
  auto text =
      fmt::format("{}{} = {}", bad.tensor, describe_position(bad.position), to_string(bad.value));
  if (bad.rule) {
    text += fmt::format("; valid {} are {}", bad.rule->is_for_labels ? "labels" : "values",
                        bad.rule->valid_values);
  }
  if (!bad.operands.empty()) {
    text += ", from " + list_of(bad.operands, [](const auto& operand) {
              return operand.first + " = " + to_string(operand.second);
            });
  }
  text += '.';
  if (bad.bad_elements && bad.elements > 1) {
    text += fmt::format(" {} of {}{} {} bad.", *bad.bad_elements, bad.elements,
                        bad.rule && bad.rule->is_for_one_row ? " in that row" : "",
                        bad.bad_elements == 1 ? "is" : "are");
  }
  return text;
}

std::string describe_origin(const OriginReport& origin) {
  auto text = describe_kind_of_origin(origin);
  if (origin.lookup && origin.kind != Origin::Kind::kBatch && !origin.samples) {
    text +=
        fmt::format("{}On its way, {} took element {} of a table.", text.empty() ? "" : " ",
                    describe_op(origin.lookup->first), describe_position(origin.lookup->second));
  }
  if (!origin.samples || origin.evidence != OriginReport::Evidence::kFailsAlone) return text;
  const bool one = origin.samples->indices.size() == 1;
  return fmt::format("{}: {} when collated alone, and the batch passes without {}. {}",
                     list_samples(*origin.samples), one ? "it fails" : "each fails",
                     one ? "it" : "them", text);
}

std::string describe_divergence(const DivergenceReport& divergence) {
  return fmt::format(
      fmt::runtime(divergence.repeated
                       ? "{} returns {} on the GPU, and {} on the CPU from the same inputs. "
                         "Rounding does not explain that."
                       : "The result of {} held {} in the job, and the CPU computes {} from the "
                         "saved inputs. Rounding does not explain that: a kernel returned a wrong "
                         "value, or code that is not recorded wrote one."),
      describe_op(divergence.op),
      to_string(divergence.on_device) + at_position(divergence.position),
      to_string(divergence.on_cpu));
}

}  // namespace torchrepro
