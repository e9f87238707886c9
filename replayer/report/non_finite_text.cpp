#include "replayer/report/non_finite_text.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/report/loss_plot.h"
#include "replayer/report/sample_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

constexpr int kLossRows = 6;
constexpr int kRateRows = 3;
constexpr size_t kLeastPlotted = 3;

std::string describe_batch(const Capture& capture, const BatchCheck& batch) {
  const Loader* loader = loader_of(capture, batch.loader);
  const auto samples = batch.samples.empty() ? "" : list_samples(loader, batch.samples) + ".\n";
  switch (batch.result) {
    case BatchCheck::Result::kFinite: return samples + "All its values are finite.";
    case BatchCheck::Result::kNotSaved:
      return samples + "It was not saved whole, so it is not known whether its values are finite.";
    case BatchCheck::Result::kNotFinite: break;
  }
  const auto& holders = batch.non_finite_samples;
  return fmt::format("{}{} holds a NaN or an inf{}.", samples,
                     batch.field.empty() ? "It" : printable(batch.field),
                     holders.empty() ? "" : ", in " + list_samples(loader, holders));
}

// A NaN that a backward pass or an optimizer makes shows only in the next step's loss. So unless
// the cause is known, the batch of the step before is as likely to have brought it.
std::string describe_step_before(const Capture& capture, const NonFiniteEvent& alarm) {
  // `--nan` has found that step's gradients finite.
  if (!alarm.batch || alarm.batch->samples.empty() ||
      alarm.batch->result == BatchCheck::Result::kNotFinite ||
      capture.end.error == ErrorKind::kNonFinite) {
    return "";
  }
  const int64_t step = capture.ops[alarm.op].step - 1;
  std::vector<int64_t> samples;
  const Loader* loader = nullptr;
  for (const Loss& loss : capture.losses) {
    // Once a loss of this step was finite, the weights that the step before left are sound.
    if (loss.trained && loss.step > step && std::isfinite(loss.value)) return "";
    if (!loss.trained || loss.step != step) continue;
    samples.insert(samples.end(), loss.samples.begin(), loss.samples.end());
    loader = loader_of(capture, loss.loader);
  }
  std::erase(samples, BatchTensor::kUnknownSample);
  if (samples.empty()) return "";
  return fmt::format(
      "\nStep {} had {}.\nThe backward pass or the optimizer of step {} may have made the value, "
      "so "
      "neither batch is known to be the cause.",
      step, list_samples(loader, samples), step);
}

std::string describe_corrupted_buffer(const Capture& capture, const Op& entry) {
  const auto module = module_of(capture, entry);
  return fmt::format(
      "The running statistics of {}{} are not finite since step {}. They stay so, whatever steps "
      "are skipped, and eval() uses them.",
      module.empty() ? "the normalization" : printable(module), at_place(capture, entry),
      entry.step);
}

std::string at_rate(const Loss& loss) {
  return loss.learning_rate ? fmt::format(", at a learning rate of {:.3g}", *loss.learning_rate)
                            : "";
}

std::string describe_jump(const Capture& capture, const LossCurve& curve) {
  if (!curve.first_jump) return "";
  const Loss& loss = capture.losses[curve.first_jump->loss];
  auto text = fmt::format("The loss first jumped in step {}, from at most {:.3g} to {:.3g}{}.",
                          loss.step, curve.first_jump->highest_before, loss.value, at_rate(loss));
  auto samples = loss.samples;
  std::erase(samples, BatchTensor::kUnknownSample);
  if (!samples.empty())
    text += "\nThat step had " + list_samples(loader_of(capture, loss.loader), samples) + ".";
  if (!curve.diverged) return text;
  const auto is_finite = [&](size_t index) { return std::isfinite(capture.losses[index].value); };
  const Loss& last =
      capture.losses[*std::find_if(curve.losses.rbegin(), curve.losses.rend(), is_finite)];
  return text + fmt::format("\nIt grew to {:.3g} by step {}.", last.value, last.step);
}

void add_plots(Explanation& explanation, const Capture& capture, const LossCurve& curve) {
  if (curve.losses.size() < kLeastPlotted) return;
  std::vector<PlotPoint> losses;
  std::vector<PlotPoint> rates;
  for (const size_t index : curve.losses) {
    const Loss& loss = capture.losses[index];
    losses.push_back({loss.step, loss.value});
    if (loss.learning_rate) rates.push_back({loss.step, *loss.learning_rate});
  }
  explanation.add("Loss", plot(losses, kLossRows));
  if (rates.empty()) return;
  const bool is_constant =
      std::ranges::count(rates, rates[0].value, &PlotPoint::value) == std::ssize(rates);
  explanation.add("LR", is_constant ? fmt::format("{:.3g} in all these steps", rates[0].value)
                                    : plot(rates, kRateRows));
}

}  // namespace

std::string describe_non_finite_event(const Capture& capture, const NonFiniteEvent& alarm) {
  const Op& entry = capture.ops[alarm.op];
  const Value* name = find_argument(capture, entry, "name");
  const auto* subject = name != nullptr ? name->as<std::string>() : nullptr;
  const auto place = at_place(capture, entry);
  return fmt::format("{} in step {}{}{}",
                     capture.facts.contains(facts::kWentOn) || subject == nullptr
                         ? reported_line(capture)
                         : printable(*subject) + " is not finite",
                     entry.step, place.empty() ? "" : ",", place);
}

void add_non_finite_event(Explanation& explanation, const Capture& capture,
                          const Diagnosis& diagnosis) {
  const NonFiniteEvent& alarm = diagnosis.alarm.value();
  const Failed* birth = diagnosis.replay.failure();
  const bool may_be_of_batch = birth != nullptr && birth->op && diagnosis.fault &&
                               capture.ops[*birth->op].step == capture.ops[alarm.op].step &&
                               !diagnosis.origin.samples;
  const auto earlier = birth == nullptr ? describe_step_before(capture, alarm) : "";
  if (alarm.batch && (birth == nullptr || may_be_of_batch)) {
    const auto step =
        earlier.empty() ? "" : fmt::format("Step {} had ", capture.ops[alarm.op].step);
    explanation.add("Batch", step + describe_batch(capture, *alarm.batch) + earlier);
  }
  if (const auto skipped = parse_integer(fact(capture, facts::kSkippedSteps))) {
    explanation.add("Skipped", fmt::format("GradScaler has skipped the last {} steps, so the model "
                                           "has stopped learning.",
                                           *skipped));
  }
  if (alarm.corrupted_buffer)
    explanation.add("Buffers",
                    describe_corrupted_buffer(capture, capture.ops[*alarm.corrupted_buffer]));
  add_plots(explanation, capture, alarm.curve);
  explanation.add("Jump", describe_jump(capture, alarm.curve));
}

}  // namespace torchrepro
