#include "recorder/triggers/learning_watch.h"

#include <algorithm>
#include <unordered_set>

namespace torchrepro::recorder {
namespace {

std::optional<Place> place_of_making(const Tracked* tracked) {
  return tracked != nullptr && tracked->made_at != 0 ? std::optional(Place{tracked->made_at})
                                                     : std::nullopt;
}

}  // namespace

std::optional<NoLearning> LearningWatch::add_idle_step(std::span<const Weight> weights,
                                                       StorageTable& storages,
                                                       uint64_t first_window, uint64_t serial) {
  has_run_backward_ = false;
  if (idle_steps_ == 0) first_idle_serial_ = serial;
  if (++idle_steps_ < kIdleStepsForFinding) return std::nullopt;
  has_reported_ = is_stopped_ = true;
  NoLearning finding{.steps = idle_steps_, .optimizer_weights = std::ssize(weights)};
  const auto is_in_use = [&](const Tracked& tracked) {
    return tracked.owner && !tracked.owner->expired() && tracked.window >= first_window;
  };
  std::unordered_set<const Tracked*> held;
  for (const auto& [storage, is_trainable] : weights) {
    const Tracked* tracked = *held.insert(storages.find(storage)).first;
    if (is_trainable && tracked != nullptr && is_in_use(*tracked)) {
      finding.reason = NoLearning::Reason::kNoGradient;
      return finding;
    }
  }
  for (const Tracked& tracked : storages.entries()) {
    if (!is_in_use(tracked) || !tracked.is_trainable || tracked.from_loader ||
        held.contains(&tracked))
      continue;
    finding.reason = NoLearning::Reason::kOtherWeights;
    finding.model_weights_made_at = place_of_making(&tracked);
    if (!weights.empty())
      finding.optimizer_weights_made_at = place_of_making(storages.find(weights[0].storage));
    return finding;
  }
  // Trainable weights that no op reads are not frozen.
  if (std::ranges::any_of(weights, &Weight::is_trainable))
    finding.reason = NoLearning::Reason::kNoGradient;
  return finding;
}

}  // namespace torchrepro::recorder
