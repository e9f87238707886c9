#include "replayer/report/non_finite_text.h"

#include <algorithm>

#include "base/text.h"
#include "replayer/report/loss_plot.h"
#include "replayer/report/sample_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

constexpr int kLossRows = 6;
constexpr int kRateRows = 3;
constexpr size_t kLeastPlotted = 3;

std::string describe_batch_values(const NonFiniteEventReport::Batch& batch) {
  switch (batch.result) {
    case BatchFiniteness::Result::kFinite: return "All its values are finite.";
    case BatchFiniteness::Result::kNotSaved:
      return "It was not saved whole, so it is not known whether its values are finite.";
    case BatchFiniteness::Result::kNotFinite: break;
  }
  const auto& holders = batch.non_finite_samples;
  return fmt::format("{} holds a NaN or an inf{}.",
                     batch.non_finite_field.empty() ? "It" : printable(batch.non_finite_field),
                     holders.empty() ? "" : ", in " + list_samples(holders));
}

std::string describe_batch(const NonFiniteEventReport::Batch& batch, int64_t step) {
  auto text = (batch.samples.empty() ? "" : list_samples(batch.samples) + ".\n") +
              describe_batch_values(batch);
  if (batch.step_before.empty()) return text;
  return fmt::format(
      "Step {0} had {1}\nStep {2} had {3}.\nThe backward pass or the optimizer of step {2} may "
      "have produced the value, so neither batch is known to be the cause.",
      step, text, step - 1, list_samples(batch.step_before));
}

std::string describe_corrupted_statistics(const OpSummary& check) {
  return fmt::format(
      "The running statistics of {}{} are not finite since step {}. Skipping steps does not repair "
      "them, and eval() uses them.",
      check.module.empty() ? "the normalization" : printable(check.module), at_place(check.source),
      check.step);
}

std::string describe_jump(const NonFiniteEventReport::Jump& jump) {
  const LossReport& loss = jump.loss;
  auto text = fmt::format("The loss first jumped in step {}, from at most {:.3g} to {:.3g}",
                          loss.step, jump.highest_before, loss.value);
  if (loss.learning_rate)
    text += fmt::format(", at a learning rate of {:.3g}", *loss.learning_rate);
  text += '.';
  if (!jump.samples.empty()) text += "\nThat step had " + list_samples(jump.samples) + ".";
  if (jump.grew_to)
    text += fmt::format("\nIt grew to {:.3g} by step {}.", jump.grew_to->value, jump.grew_to->step);
  return text;
}

void add_plots(TextBlock& block, const std::vector<LossReport>& curve) {
  if (curve.size() < kLeastPlotted) return;
  std::vector<PlotPoint> losses;
  std::vector<PlotPoint> rates;
  for (const LossReport& loss : curve) {
    losses.push_back({loss.step, loss.value});
    if (loss.learning_rate) rates.push_back({loss.step, *loss.learning_rate});
  }
  block.add("Loss", plot(losses, kLossRows));
  if (rates.empty()) return;
  const bool is_constant =
      std::ranges::count(rates, rates[0].value, &PlotPoint::value) == std::ssize(rates);
  block.add("LR", is_constant ? fmt::format("{:.3g} in all these steps", rates[0].value)
                              : plot(rates, kRateRows));
}

}  // namespace

std::string describe_non_finite_event(const NonFiniteEventReport& event) {
  return fmt::format("{} in step {}{}{}", printable(event.message), event.step,
                     event.source ? "," : "", at_place(event.source));
}

void add_non_finite_event(TextBlock& block, const NonFiniteEventReport& event) {
  if (event.batch && event.batch->may_be_the_cause)
    block.add("Batch", describe_batch(*event.batch, event.step));
  if (event.skipped_steps) {
    block.add("Skipped", fmt::format("GradScaler has skipped the last {} steps, so the model has "
                                     "stopped learning.",
                                     *event.skipped_steps));
  }
  if (event.corrupted_statistics)
    block.add("Buffers", describe_corrupted_statistics(*event.corrupted_statistics));
  add_plots(block, event.curve);
  if (event.first_jump) block.add("Jump", describe_jump(*event.first_jump));
}

}  // namespace torchrepro
