#include "replayer/analysis/nan/blame.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "pytorch/ops/hazards.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/nan/non_finite.h"
#include "replayer/engine/ancestry.h"

namespace torchrepro::analysis {
namespace {

// Returns the storages that the NaN or inf may depend on. The set is empty unless a recorded op
// produced the value.
std::set<uint32_t> storages_behind(const Capture& capture, const Failed& first_nan) {
  const auto& found = first_nan.non_finite;
  if (!first_nan.op || !found || found->source != NonFinite::Source::kMade) return {};
  return replayer::storages_behind(capture, *first_nan.op);
}

std::optional<int64_t> only_evaluated_sample(const Capture& capture, const NonFiniteEvent& event,
                                             const Failed& first_nan) {
  if (!event.in_evaluation || !event.batch || event.batch->samples.size() != 1) return std::nullopt;
  const auto read = storages_behind(capture, first_nan);
  const Op& entry = capture.ops[event.op];
  bool had_finite_loss = false;
  for (const Op& op : std::span(capture.ops).first(event.op)) {
    for (const BatchTensor& tensor : op.batch) {
      if (!read.contains(tensor.view.storage)) continue;
      const bool is_own =
          tensor.samples == event.batch->samples && tensor.edit == BatchTensor::Edit::kNone;
      return is_own && had_finite_loss ? std::optional(tensor.samples[0]) : std::nullopt;
    }
    had_finite_loss |= op.step == entry.step && op.frame == entry.frame;
  }
  return std::nullopt;
}

// Returns the sample from which, with nothing but constants, the ops before `op` computed the view.
std::optional<int64_t> only_source_of(const Capture& capture, size_t op, const View& view) {
  std::set<uint32_t> wanted = {view.storage};
  std::set<uint32_t> explained;
  std::set<int64_t> samples;
  for (size_t index = op + 1; index-- > 0;) {
    const Op& earlier = capture.ops[index];
    const auto is_wanted = [&](const View& one) { return wanted.contains(one.storage); };
    if (const auto written = writes_of(capture, earlier);
        index < op && std::ranges::any_of(written, is_wanted)) {
      if (earlier.random || operator_of(capture, earlier).effect == Effect::kExternal ||
          ops::multiplies_by_zero(capture, earlier)) {
        return std::nullopt;
      }
      std::set<uint32_t> read;
      for_each_read(capture, earlier, [&](const View& one) { read.insert(one.storage); });
      wanted.insert(read.begin(), read.end());
      for (const View& one : written) {
        if (!read.contains(one.storage)) explained.insert(one.storage);
      }
    }
    for (const BatchTensor& tensor : earlier.batch) {
      if (!is_wanted(tensor.view)) continue;
      if (tensor.samples.empty() || tensor.edit != BatchTensor::Edit::kNone) return std::nullopt;
      samples.insert(tensor.samples.begin(), tensor.samples.end());
      explained.insert(tensor.view.storage);
    }
  }
  const bool is_alone = samples.size() == 1 && !samples.contains(BatchTensor::kUnknownSample) &&
                        std::ranges::includes(explained, wanted);
  return is_alone ? std::optional(*samples.begin()) : std::nullopt;
}

}  // namespace

bool follows_from_divergence(const Capture& capture, const LossCurve& curve,
                             const Failed& first_nan) {
  return curve.diverged &&
         std::ranges::any_of(storages_behind(capture, first_nan),
                             [&](uint32_t id) { return capture.storages[id].weight; });
}

std::optional<int64_t> only_sample_to_blame(const Capture& capture, const NonFiniteEvent& event,
                                            const Failed& first_nan) {
  if (sign_of(capture, first_nan) != BatchDefect::Sign::kNone) {
    const size_t op = first_nan.op.value();
    const View operand = ops::divisor_or_labels(capture, capture.ops[op]);
    if (const auto sample = only_source_of(capture, op, operand)) return sample;
  }
  return only_evaluated_sample(capture, event, first_nan);
}

bool gathers_from_other_ranks(const Capture& capture) {
  return std::ranges::any_of(capture.ops, [&](const Op& op) {
    return ops::is_all_gather(operator_of(capture, op).name) &&
           std::ranges::any_of(possible_reads_of(capture, op), can_be_non_finite, &View::dtype);
  });
}

BatchDefect::Sign sign_of(const Capture& capture, const Failed& first_nan) {
  using enum BatchDefect::Sign;
  const auto& found = first_nan.non_finite;
  if (!first_nan.op || !found || found->source != NonFinite::Source::kMade) return kNone;
  const auto hazard = ops::hazard_of(operator_of(capture, capture.ops[*first_nan.op]));
  if (hazard == ops::Hazard::kZeroDivisor && found->operands.size() > 1 &&
      found->operands.back().second == 0)
    return kZeroDivisor;
  return hazard == ops::Hazard::kAllLabelsIgnored && std::isnan(found->value) && !found->made_from
             ? kAllLabelsIgnored
             : kNone;
}

}  // namespace torchrepro::analysis
