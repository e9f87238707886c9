#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/report/report_parts.h"

namespace torchrepro {
namespace {

LossReport report_loss(const Capture& capture, const Loss& loss) {
  const Loader* loader = loader_of(capture, loss.loader);
  return {.step = loss.step,
          .value = loss.value,
          .trained = loss.trained,
          .learning_rate = loss.learning_rate,
          .source = user_location(capture, loss.frame),
          .dataset = loader != nullptr ? std::optional(loader->dataset) : std::nullopt,
          .samples = loss.samples};
}

void add_known_samples(SampleList& list, const Capture& capture, const Loss& loss) {
  list.dataset = report_dataset(loader_of(capture, loss.loader));
  std::ranges::remove_copy(loss.samples, std::back_inserter(list.indices),
                           BatchTensor::kUnknownSample);
}

// A NaN that a backward pass or an optimizer produces shows only in the next step's loss. So while
// the cause is unknown, the previous step's batch is as likely to have caused the NaN.
SampleList suspects_in_step_before(const Capture& capture, const BatchFiniteness& batch,
                                   int64_t step) {
  if (batch.samples.empty() || batch.result == BatchFiniteness::Result::kNotFinite) return {};
  // The NaN guard found the previous step's gradients finite.
  if (capture.end.error == ErrorKind::kNonFinite) return {};
  SampleList samples;
  for (const Loss& loss : capture.losses) {
    // A finite loss in this step shows that the previous step left finite weights.
    if (loss.trained && loss.step >= step && std::isfinite(loss.value)) return {};
    if (loss.trained && loss.step == step - 1) add_known_samples(samples, capture, loss);
  }
  return samples;
}

NonFiniteEventReport::Batch report_batch(const Capture& capture, const Diagnosis& diagnosis,
                                         const BatchFiniteness& check, int64_t step) {
  const auto dataset = report_dataset(loader_of(capture, check.loader));
  NonFiniteEventReport::Batch batch{.result = check.result,
                                    .samples = {dataset, check.samples},
                                    .non_finite_field = check.field,
                                    .non_finite_samples = {dataset, check.non_finite_samples}};
  if (const Failed* failure = diagnosis.replay.failure()) {
    batch.may_be_the_cause = failure->op && capture.ops[*failure->op].step == step &&
                             diagnosis.defect && !diagnosis.origin.samples;
  } else {
    batch.may_be_the_cause = true;
    batch.step_before = suspects_in_step_before(capture, check, step);
  }
  return batch;
}

NonFiniteEventReport::Jump report_jump(const Capture& capture, const LossCurve& curve) {
  const Loss& loss = capture.losses[curve.first_jump->loss];
  NonFiniteEventReport::Jump jump{report_loss(capture, loss), curve.first_jump->highest_before};
  add_known_samples(jump.samples, capture, loss);
  const auto is_finite = [&](size_t index) { return std::isfinite(capture.losses[index].value); };
  const auto last = std::find_if(curve.losses.rbegin(), curve.losses.rend(), is_finite);
  if (curve.diverged && last != curve.losses.rend())
    jump.grew_to = report_loss(capture, capture.losses[*last]);
  return jump;
}

// If the job ended, its error is about something else, and the NaN check names the bad tensor.
std::string message_of_nan_check(const Capture& capture, const Op& check) {
  const Value* name = find_argument(capture, check, "name");
  const auto* subject = name != nullptr ? name->as<std::string>() : nullptr;
  return capture.facts.contains(facts::kContinuedAfterError) || subject == nullptr
             ? summarize_job_error(capture)
             : *subject + " is not finite";
}

}  // namespace

std::vector<LossReport> report_losses(const Capture& capture) {
  std::vector<LossReport> losses;
  losses.reserve(capture.losses.size());
  for (const Loss& loss : capture.losses) losses.push_back(report_loss(capture, loss));
  return losses;
}

std::optional<NonFiniteEventReport> report_non_finite_event(const Capture& capture,
                                                            const Diagnosis& diagnosis) {
  if (!diagnosis.non_finite_event) return std::nullopt;
  const NonFiniteEvent& event = *diagnosis.non_finite_event;
  const Op& check = capture.ops[event.op];
  NonFiniteEventReport report{.message = message_of_nan_check(capture, check),
                              .step = check.step,
                              .source = summarize_op(capture, event.op).source,
                              .stopped_by_guard = capture.facts.contains(facts::kWatchesNan) &&
                                                  capture.end.error == ErrorKind::kNonFinite,
                              .job_continued = capture.facts.contains(facts::kContinuedAfterError),
                              .skipped_steps = parse_integer(fact(capture, facts::kSkippedSteps)),
                              .diverged = event.curve.diverged};
  if (event.batch) report.batch = report_batch(capture, diagnosis, *event.batch, check.step);
  if (event.corrupted_buffer)
    report.corrupted_statistics = summarize_op(capture, *event.corrupted_buffer);
  for (const size_t index : event.curve.losses)
    report.curve.push_back(report_loss(capture, capture.losses[index]));
  if (event.curve.first_jump) report.first_jump = report_jump(capture, event.curve);
  return report;
}

}  // namespace torchrepro
