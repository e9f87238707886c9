#include "recorder/collector/capture_requests.h"

#include <fmt/format.h>

#include <cmath>

#include "formats/facts.h"
#include "pytorch/ops/losses.h"
#include "pytorch/ops/names.h"

namespace torchrepro::collector {
namespace {

using journal::CaptureRequest;
using journal::State;

std::string name_of(CaptureRequest::Subject subject) {
  constexpr std::string_view kNames[] = {"the loss", "a gradient", ops::kNonFiniteStatistics};
  require_intact(static_cast<size_t>(subject) < std::size(kNames));
  return std::string(kNames[static_cast<size_t>(subject)]);
}

// Inserts a NaN check for the op at `index`. Gradients are checked before their op runs, so their
// check replaces the op. Any other check follows the op.
void insert_entry(Capture& capture, size_t index, uint32_t argument,
                  CaptureRequest::Subject subject) {
  const Op& op = capture.ops[index];
  const bool is_result = argument == CaptureRequest::Place::kResult;
  require_intact(is_result ? !op.results.empty() : argument < op.arguments.size());
  Op entry{.operator_id = static_cast<uint32_t>(capture.operators.size() - 1),
           .arguments = {is_result ? op.results[0] : op.arguments[argument], {name_of(subject)}},
           .phase = op.phase,
           .step = op.step,
           .frame = op.frame};
  if (subject == CaptureRequest::Subject::kGradients) {
    entry.snapshots = op.snapshots;
    capture.ops[index] = std::move(entry);
  } else {
    capture.ops.insert(capture.ops.begin() + static_cast<ptrdiff_t>(index) + 1, std::move(entry));
  }
}

}  // namespace

Failure survived_alarm(const JournalReader& journal, const CaptureRequest::Details& alarm) {
  const auto set_up = journal::text_of(journal.header().failure_texts.set_up);
  if (alarm.subject == CaptureRequest::Subject::kStep) {
    return {.state = State::kFailed,
            .at = alarm.at,
            .thread = alarm.thread,
            .devices_checked = true,
            .reported = "no failure: the step was saved on request",
            .set_up = set_up,
            .alarm = alarm};
  }
  const auto value = alarm.subject == CaptureRequest::Subject::kGradients ? "not finite"
                     : std::isnan(alarm.value) ? "nan"
                                               : fmt::to_string(alarm.value);
  return {.state = State::kFailed,
          .at = alarm.at,
          .thread = alarm.thread,
          .devices_checked = true,  // The value was read from the device, so the device works.
          .reported = fmt::format("{} is {}", name_of(alarm.subject), value),
          .set_up = set_up,
          .went_on = "later",
          .alarm = alarm};
}

const CaptureRequest* alarm_just_before(const JournalReader& journal, const Failure& failure) {
  const ErrorKind error = kind_of_error(failure.causes);
  if ((failure.state != State::kFailed && failure.state != State::kExited) ||
      (failure.kept && failure.kept->kind != journal::PendingError::Kind::kOther) ||
      (error != ErrorKind::kOther && error != ErrorKind::kNonFinite) ||
      !failure.device_error.empty()) {
    return nullptr;
  }
  for (const CaptureRequest& alarm : journal.header().alarms) {
    const CaptureRequest::State state = alarm.state;
    if ((state == CaptureRequest::State::kHeld || state == CaptureRequest::State::kRaised) &&
        alarm.details.was_last)
      return &alarm;
  }
  return nullptr;
}

void end_with_alarm(Assembled& assembled, const CaptureRequest::Details& alarm) {
  auto& [capture, graphs, positions] = assembled;
  if (alarm.subject == CaptureRequest::Subject::kStep) {
    if (!capture.ops.empty())
      capture.facts[std::string(facts::kRequestedStep)] = std::to_string(capture.ops[0].step);
    capture.facts.emplace(facts::kSavesAll, "1");
    return;
  }
  const auto last = positions.find(alarm.place.op);
  if (last == positions.end())
    throw std::runtime_error("its journal had no room for the step. Raise --memory");
  capture.ops.resize(last->second + 1);
  capture.operators.push_back(
      {std::string(ops::kNanCheck), "", Effect::kExternal, {{"self"}, {"name"}}});
  insert_entry(capture, last->second, alarm.place.argument, alarm.subject);
  if (const auto spoiled = positions.find(alarm.statistics.op);
      spoiled != positions.end() && spoiled->second < last->second) {
    insert_entry(capture, spoiled->second, alarm.statistics.argument,
                 CaptureRequest::Subject::kStatistics);
  }
  if (alarm.skipped_steps > 0)
    capture.facts[std::string(facts::kSkippedSteps)] = std::to_string(alarm.skipped_steps);
}

}  // namespace torchrepro::collector
