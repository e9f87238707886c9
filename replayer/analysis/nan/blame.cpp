#include "replayer/analysis/nan/blame.h"

#include <algorithm>
#include <set>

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

}  // namespace

bool follows_from_divergence(const Capture& capture, const LossCurve& curve,
                             const Failed& first_nan) {
  return curve.diverged &&
         std::ranges::any_of(storages_behind(capture, first_nan),
                             [&](uint32_t id) { return capture.storages[id].weight; });
}

std::optional<int64_t> only_sample_to_blame(const Capture& capture, const NonFiniteEvent& event,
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

}  // namespace torchrepro::analysis
