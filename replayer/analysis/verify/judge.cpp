#include "replayer/analysis/verify/judge.h"

#include <algorithm>

#include "base/debug_log.h"
#include "replayer/analysis/verify/quick_check.h"
#include "replayer/analysis/verify/reference.h"

namespace torchrepro::analysis {
namespace {

// Of the calls with one layout, the first and then one in this many are checked on the CPU.
constexpr int64_t kCallsForOneOnCpu = 32;

}  // namespace

struct Judge::FullCheck {
  FullCheck(size_t index, const Part& part, bool on_gpu, double longest_sum)
      : op(index),
        item(part.item),
        ops(with_snapshots(part.live)),
        reference(ops, on_gpu, longest_sum) {}

  size_t op;
  std::optional<size_t> item;
  Capture ops;
  Reference reference;
};

Judge::Judge(const Capture& capture, c10::Device target) : capture_(capture), target_(target) {}

Judge::~Judge() = default;

Judge::Layout& Judge::find_layout(const Op& op, const Part& part) {
  int64_t bytes = 0;
  for_each_view(part.layout, [&](const View& view) { bytes += byte_count(view); });
  auto& alike = layouts_[{op.operator_id, op.settings, bytes}];
  const auto found = std::ranges::find(alike, part.layout, &Layout::arguments);
  return found != alike.end() ? *found : alike.emplace_back(Layout{part.layout});
}

Comparison Judge::ask_reference(size_t op, const Part& part, std::vector<Output> outputs,
                                bool on_gpu, double longest_sum) {
  if (!full_check_) full_check_ = std::make_unique<FullCheck>(op, part, on_gpu, longest_sum);
  for (Output& output : outputs) output.values = output.values.cpu();
  return full_check_->reference.compare(outputs);
}

Judgement Judge::judge_part(size_t op, const Part& part, const std::vector<Output>& outputs,
                            bool on_gpu, double longest_sum) {
  if (full_check_ && (full_check_->op != op || full_check_->item != part.item)) full_check_.reset();
  const Op& recorded = capture_.ops[op];
  Layout& layout = find_layout(recorded, part);
  const CaseProperties properties = measure_case(part.live.ops, on_gpu, longest_sum);
  std::optional<double> share;
  if (on_gpu && layout.calls_judged % kCallsForOneOnCpu != 0) {
    try {
      share = check_quickly(part.live, properties, outputs, target_);
    } catch (const c10::OutOfMemoryError&) {
      debug_log("op {} does not fit on the device in float64", op);
    }
  }
  Judgement judgement{Difference{}, share.has_value()};
  if (!share) share = check_quickly(part.live, properties, outputs, c10::kCPU);

  // A share of up to 1 is right, but only Reference can tell how near a miss it is.
  double& closest = closest_passed_.try_emplace(recorded.operator_id, kNearMiss).first->second;
  if (!share || *share > closest) {
    debug_log("op {}, {}, needs the full check, with {:.3g} of the least tolerance", op,
              operator_of(capture_, recorded).name, share.value_or(NAN));
    judgement = {ask_reference(op, part, outputs, on_gpu, longest_sum)};
    if (share && *share <= 1) closest = *share;
  }
  if (auto* difference = std::get_if<Difference>(&judgement.comparison)) {
    ++layout.calls_judged;
    difference->output.op = op;
    if (part.item) difference->output.item = part.item;
  }
  return judgement;
}

Judgement Judge::judge(const OpParts& op, const std::vector<Output>& outputs, bool on_gpu) {
  // The items of an op on lists share one tolerance, as the tensors of any other op do.
  double longest_sum = 1;
  for (const Part& part : op.parts)
    longest_sum = std::max(longest_sum, measure_case(part.live.ops, on_gpu).longest_sum);
  Judgement whole{.only_on_device = true};
  std::optional<SkipReason> skipped;
  for (const Part& part : op.parts) {
    const auto own = outputs_of_part(part, outputs);
    if (part.item && own.empty()) continue;
    auto [comparison, only_on_device] = judge_part(op.op, part, own, on_gpu, longest_sum);
    if (wrong_in(comparison) != nullptr) return {comparison};
    whole.only_on_device &= only_on_device;
    if (const auto* why = std::get_if<SkipReason>(&comparison)) skipped = *why;
    keep_closer(whole.comparison, std::move(comparison));
  }
  return skipped ? Judgement{*skipped} : whole;
}

}  // namespace torchrepro::analysis
