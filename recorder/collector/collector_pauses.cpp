// The part of the Collector that serves a process which pauses after a value that is not finite.

#include <poll.h>

#include <algorithm>

#include "base/debug_log.h"
#include "formats/facts.h"
#include "recorder/collector/capture_requests.h"
#include "recorder/collector/collector.h"
#include "recorder/journal/exit_handlers.h"

namespace torchrepro::collector {
namespace {

using journal::CaptureRequest;

constexpr std::chrono::seconds kShortestPauseLimit(10);
constexpr int64_t kMostStepsInPause = 20;

bool has_bad_loss(const Process& process) {
  return process.journal &&
         std::ranges::any_of(process.journal->header().capture_requests, [](const auto& request) {
           return request.state == CaptureRequest::State::kRaised &&
                  request.details.subject == CaptureRequest::Subject::kLoss;
         });
}

bool has_hung_up(int socket) {
  pollfd watch{socket, 0, 0};
  return ::poll(&watch, 1, 0) > 0;
}

}  // namespace

void Collector::handle_pause(Process& process) {
  LiveProcess live(process.socket.get(), *process.journal, LiveProcess::State::kPaused);
  const auto& header = process.journal->header();
  if (header.paused_request >= header.capture_requests.size()) return;
  const CaptureRequest& request = header.capture_requests[header.paused_request];
  const bool is_rank = header.group_count > 0;
  debug_log("process {} pauses", process.pid);
  try {
    // A job that only evaluates loses no training.
    const size_t rescues_before = collection_.rescues.size();
    if (request.details.is_in_training) rescue(process, live, nullptr);
    // A held value may prove harmless, and then the lack of a rescue is not worth a word.
    if (request.state == CaptureRequest::State::kHeld &&
        collection_.rescues.size() > rescues_before &&
        !collection_.rescues.back().result.refusal.empty()) {
      collection_.rescues.pop_back();
    }
    // The ranks of a job wait for each other, so their pauses for one step share one limit.
    const auto now = std::chrono::steady_clock::now();
    if (!is_rank || std::exchange(paused_step_, header.steps) != header.steps) {
      const std::chrono::nanoseconds steps(kMostStepsInPause * header.step_nanoseconds);
      pause_deadline_ = now + std::min<std::chrono::nanoseconds>(kShortestPauseLimit + steps,
                                                                 CaptureWriter::kLongestPause);
    }
    // Another rank's bad loss has reached this rank's gradients, so the time goes to that rank.
    if (is_rank && request.details.subject == CaptureRequest::Subject::kGradients &&
        std::ranges::any_of(living_, has_bad_loss)) {
      return;
    }
    process.explained[request.details.at] = writer_.explain(
        process, failure_of_request(*process.journal, request.details), live, pause_deadline_);
  } catch (const std::exception& error) {
    debug_log("the pause of process {} was of no use: {}", process.pid, error.what());
  }
  process.ended_in_pause = has_hung_up(process.socket.get());
  if (const auto explained = process.explained.find(request.details.at);
      process.ended_in_pause && explained != process.explained.end() &&
      explained->second.model_findings.empty()) {
    explained->second.facts[std::string(facts::kNotExplained)] = "the job ended during the pause";
  }
  // The job may fail at once, or the other ranks may follow, and these cases share one report.
  for (Process& one : living_) {
    if (one.request_due) one.request_due = recorder::time_now() + kCaptureDelay;
  }
}

}  // namespace torchrepro::collector
