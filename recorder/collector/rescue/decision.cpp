#include "recorder/collector/rescue/decision.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace torchrepro::collector {
namespace {

constexpr std::chrono::minutes kShortestTrainingToRescue(5);
constexpr int64_t kFreeBytesPerRescuedByte = 4;

// A rescue leaves this much of the disk for the captures that are written after it.
constexpr int64_t kRoomForCaptures = 64'000'000;

// Names the tensors that have one of these roles, or returns an empty text.
std::string name_tensors(std::span<const StepEvidence::ChangedTensor> tensors,
                         std::initializer_list<TensorRole> roles) {
  const auto has_role = [&](const StepEvidence::ChangedTensor& tensor) {
    return std::ranges::count(roles, tensor.role) > 0;
  };
  const auto first = std::ranges::find_if(tensors, has_role);
  if (first == tensors.end()) return "";
  const int64_t others = std::ranges::count_if(tensors, has_role) - 1;
  return fmt::format("`{}`{}", first->name,
                     others > 0 ? " and " + count_of(others, "other tensor") : "");
}

std::string refusal_for(const StepEvidence& evidence) {
  if (evidence.lacks_ops) return "some ops after the last finished step were not recorded";
  if (const auto names = name_tensors(evidence.changed, {TensorRole::kTrained}); !names.empty()) {
    return fmt::format(
        "the failed step may have changed {}, so the weights may be a mix of two steps", names);
  }
  if (evidence.may_be_inside_update && !evidence.sees_all_updates)
    return "the optimizer may have been at work, so the weights may be a mix of two steps";
  return "";
}

}  // namespace

RescueMode parse_rescue_mode(std::string_view name) {
  if (name == "auto") return RescueMode::kAuto;
  if (name == "always") return RescueMode::kAlways;
  if (name == "never") return RescueMode::kNever;
  throw InputError(fmt::format("--rescue takes auto, always or never, not '{}'", printable(name)));
}

std::string check_training_time(RescueMode mode, std::chrono::seconds trained) {
  if (mode != RescueMode::kAuto || trained >= kShortestTrainingToRescue) return "";
  return fmt::format(
      "the job had trained for under {} minutes. `--rescue always` saves its weights",
      kShortestTrainingToRescue.count());
}

std::string check_disk_space(RescueMode mode, int64_t bytes, int64_t free_bytes) {
  if (bytes + kRoomForCaptures > free_bytes) {
    return fmt::format("{} would fill the disk, which has {} free. Choose another folder with -o",
                       format_size(bytes), format_size(free_bytes));
  }
  if (mode != RescueMode::kAuto || bytes < free_bytes / kFreeBytesPerRescuedByte) return "";
  return fmt::format(
      "{} is over a quarter of the disk's free {}. `--rescue always` writes it anyway",
      format_size(bytes), format_size(free_bytes));
}

std::string caveat_without_optimizer(std::string_view reason) {
  return fmt::format("The optimizer is left out: {}.", reason);
}

Soundness judge_soundness(const StepEvidence& evidence) {
  using enum TensorRole;
  Soundness result{.refusal = refusal_for(evidence)};
  if (!result.refusal.empty()) return result;
  auto& caveats = result.caveats;
  std::string problem = evidence.optimizer_problem;
  if (const auto names = name_tensors(evidence.changed, {kOptimizer});
      problem.empty() && !names.empty())
    problem = "the failed step may have changed " + names;
  result.keeps_optimizer = problem.empty();
  if (!result.keeps_optimizer) caveats.push_back(caveat_without_optimizer(problem));
  const bool has_scaler_changed = !name_tensors(evidence.changed, {kScaler}).empty();
  result.keeps_scaler = result.keeps_optimizer && !has_scaler_changed;
  if (result.keeps_optimizer && has_scaler_changed)
    caveats.emplace_back("The GradScaler is left out: its scale may belong to another step.");
  if (const auto names = name_tensors(evidence.changed, {kStatistics}); !names.empty())
    caveats.push_back(fmt::format("Running statistics may have seen the failed step: {}.", names));
  if (const auto names = name_tensors(evidence.changed, {kFrozen, kBuffer}); !names.empty())
    caveats.push_back(fmt::format("The failed step may have changed {}.", names));
  if (const auto names = name_tensors(evidence.written_at_boundary, {kFrozen, kBuffer});
      !names.empty()) {
    caveats.push_back(fmt::format(
        "The rescue has a change to {} that came after the optimizer's step. If your loop makes "
        "that change at the start of a step, the resumed step makes it a second time.",
        names));
  }
  if (const auto names = name_tensors(evidence.awaiting_update, {kFrozen, kBuffer, kScaler});
      !names.empty()) {
    caveats.push_back(fmt::format(
        "The job failed between two steps. If your loop updates {} after the optimizer's step, the "
        "last update is missing.",
        names));
  }
  if (evidence.wrote_weights_between_steps) {
    caveats.emplace_back(
        "The job changed the weights after the optimizer's step. If it had swapped in other "
        "weights, as for an evaluation, the rescue has those and not the trained ones.");
  }
  if (evidence.may_have_wild_write) {
    caveats.emplace_back(
        "The faulting kernel may have written anywhere. Evaluate the model before you rely on it.");
  }
  return result;
}

}  // namespace torchrepro::collector
