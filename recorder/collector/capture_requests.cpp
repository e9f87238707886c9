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
void insert_nan_check(Capture& capture, size_t index, uint32_t argument,
                      CaptureRequest::Subject subject) {
  const Op& op = capture.ops[index];
  const bool is_result = argument == CaptureRequest::TensorRef::kResult;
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

Failure failure_of_request(const JournalReader& journal, const CaptureRequest::Details& request) {
  const auto set_up = journal::text_of(journal.header().failure_texts.set_up);
  if (!request.is_non_finite_event()) {
    const bool is_step = request.subject == CaptureRequest::Subject::kStep;
    return {.state = State::kFailed,
            .at = request.at,
            .thread = request.thread,
            .devices_checked = true,
            .reported = is_step ? "no failure: the step was saved on request"
                                : "no error: no weight is being trained",
            .set_up = set_up,
            .capture_request = request};
  }
  const auto value = request.subject == CaptureRequest::Subject::kGradients ? "not finite"
                     : std::isnan(request.value) ? "nan"
                                                 : fmt::to_string(request.value);
  return {.state = State::kFailed,
          .at = request.at,
          .thread = request.thread,
          .devices_checked = true,  // The value was read from the device, so the device works.
          .reported = fmt::format("{} is {}", name_of(request.subject), value),
          .set_up = set_up,
          .later_ending = "later",
          .capture_request = request};
}

const CaptureRequest* request_just_before(const JournalReader& journal, const Failure& failure) {
  const ErrorKind error = kind_of_error(failure.causes);
  if ((failure.state != State::kFailed && failure.state != State::kExited) ||
      (failure.pending_error &&
       failure.pending_error->kind != journal::PendingError::Kind::kOther) ||
      (error != ErrorKind::kOther && error != ErrorKind::kNonFinite) ||
      !failure.device_error.empty()) {
    return nullptr;
  }
  for (const CaptureRequest& request : journal.header().capture_requests) {
    const CaptureRequest::State state = request.state;
    if ((state == CaptureRequest::State::kHeld || state == CaptureRequest::State::kRaised) &&
        request.details.was_last)
      return &request;
  }
  return nullptr;
}

void end_with_request(Assembled& assembled, const CaptureRequest::Details& request) {
  auto& [capture, graphs, positions, scopes, clues] = assembled;
  if (request.subject == CaptureRequest::Subject::kNoLearning)
    return store_cause(capture, clues.first<NoLearning>());
  if (request.subject == CaptureRequest::Subject::kStep) {
    if (!capture.ops.empty())
      capture.facts[std::string(facts::kRequestedStep)] = std::to_string(capture.ops[0].step);
    capture.facts.emplace(facts::kSavesAll, "1");
    if (request.is_cut_short) capture.facts.emplace(facts::kStepCutShort, "1");
    return;
  }
  const auto last = positions.find(request.tensor.op);
  if (last == positions.end())
    throw std::runtime_error("its journal had no room for the step. Raise --memory");
  capture.ops.resize(last->second + 1);
  capture.operators.push_back(
      {std::string(ops::kNanCheck), "", Effect::kExternal, {{"self"}, {"name"}}});
  insert_nan_check(capture, last->second, request.tensor.argument, request.subject);
  if (const auto statistics_op = positions.find(request.statistics.op);
      statistics_op != positions.end() && statistics_op->second < last->second) {
    insert_nan_check(capture, statistics_op->second, request.statistics.argument,
                     CaptureRequest::Subject::kStatistics);
  }
  if (request.skipped_steps > 0)
    capture.facts[std::string(facts::kSkippedSteps)] = std::to_string(request.skipped_steps);
}

}  // namespace torchrepro::collector
