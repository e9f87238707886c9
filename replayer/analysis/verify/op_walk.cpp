#include "replayer/analysis/verify/op_walk.h"

#include <algorithm>

#include "pytorch/ops/cpu_fallbacks/fallbacks.h"

namespace torchrepro::analysis {

bool computes_values(const Capture& capture, const Op& op) {
  const Effect effect = operator_of(capture, op).effect;
  const auto has_elements = [](const View& view) { return element_count(view.sizes) > 0; };
  // The minimizer clears the results of a case's last op.
  const bool lacks_results =
      &op == &capture.ops.back() && op.results.empty() && effect == Effect::kCompute;
  return effect != Effect::kView && effect != Effect::kAllocate &&
         (lacks_results || std::ranges::any_of(writes_of(capture, op), has_elements));
}

bool depends_on_randomness(const Capture& capture, const Op& op) {
  const auto& parameters = operator_of(capture, op).parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto* rate = op.arguments[i].as<double>();
    if (rate != nullptr && *rate > 0 && ops::cpu_fallbacks::is_dropout(parameters[i].name))
      return true;
  }
  return op.random;
}

void OpWalk::starting(size_t op) {
  const Op& recorded = capture_.ops[op];
  parts_.reset();
  if (computes_values(capture_, recorded) && !depends_on_randomness(capture_, recorded) &&
      operator_of(capture_, recorded).effect == Effect::kCompute) {
    parts_ = split_into_parts(capture_, op, interpreter_.memory());
  }
}

void OpWalk::ran(const replayer::Call& call, const torch::jit::Stack& results) {
  const Op& op = capture_.ops[call.op];
  if (!computes_values(capture_, op)) return;
  if (!parts_)
    return on_skipped(call.op, depends_on_randomness(capture_, op) ? SkipReason::kRandom
                                                                   : SkipReason::kNoReference);
  auto& memory = interpreter_.memory();
  is_done_ = !on_op(*parts_, outputs_of(capture_, op, 0, results, memory),
                    !memory.map(device_of(capture_, op)).is_cpu());
}

void OpWalk::raised(const replayer::Call& call, const std::string& message) {
  const Op& op = capture_.ops[call.op];
  if (op.ending == Ending::kReturned && interpreter_.execution_of(op).same_device_type)
    on_new_error(call.op, message);
  on_skipped(call.op, SkipReason::kNotRun);
}

void OpWalk::skipped(const replayer::Call& call, replayer::Skip why,
                     const std::string& /*detail*/) {
  const Op& op = capture_.ops[call.op];
  if (!computes_values(capture_, op)) return;
  on_skipped(call.op, why != replayer::Skip::kTooDeep       ? SkipReason::kNotRun
                      : depends_on_randomness(capture_, op) ? SkipReason::kRandom
                                                            : SkipReason::kInputsUnknown);
}

}  // namespace torchrepro::analysis
