#include "diagnosis/suspect.h"

#include "diagnosis/diagnosis.h"
#include "replayer/non_finite.h"
#include "replayer/offence.h"

namespace torchrepro::diagnosis {

std::optional<Suspect> suspect_of(const Capture& capture, const Failed& failure) {
  if (!failure.op) return std::nullopt;
  if (const auto operand = operand_of(capture, failure); operand && failure.offence) {
    // Where a count is wrong, no one element is to blame.
    if (operand->check->rule == ops::Rule::kMask || operand->check->rule == ops::Rule::kTotal)
      return std::nullopt;
    return Suspect{
        *failure.op,
        false,
        operand->view,
        failure.offence->position,
        !(failure.offence->count > 1),
        [operand](const at::Tensor& values) { return replayer::offending(*operand, values); }};
  }
  const Op& op = capture.ops[*failure.op];
  const auto& found = failure.non_finite;
  if (!found || found->source == NonFinite::Source::kReceived ||
      op.watch.kind != Watch::Kind::kNone)
    return std::nullopt;
  const bool made = found->source == NonFinite::Source::kMade;
  return Suspect{*failure.op,
                 made,
                 (made ? writes_of(capture, op) : reads_of(capture, op)).at(found->tensor),
                 found->position,
                 found->count <= 1,
                 [value = found->value](const at::Tensor& values) {
                   return replayer::elements_like(values, value);
                 }};
}

void replay_to(const Suspect& suspect, replayer::Machine& machine,
               const replayer::Machine::Visit& before, const replayer::Machine::Visit& loaded) {
  const auto run = [&](size_t index) {
    if (before) before(index);
    machine.step(index);
  };
  machine.lead_up_to(suspect.op, run, loaded);
  if (suspect.is_output) run(suspect.op);
}

}  // namespace torchrepro::diagnosis
