// The part of the Collector that rescues the training state of a failed job.

#include <algorithm>

#include "base/debug_log.h"
#include "recorder/collector/collector.h"
#include "recorder/journal/exit_handlers.h"

namespace torchrepro::collector {
namespace {

constexpr int64_t kKeepWaitingInterval = 30 * kSecond;

// The other ranks fail too once the failed rank has ended, and may have finished one more step.
bool is_rescued_already(const Process& process) {
  return process.rescued_at_step && process.journal->header().steps <= *process.rescued_at_step + 1;
}

// A process that has failed during the rescue waits for its capture, and would give up after some
// minutes without a request.
void keep_others_waiting(const std::list<Process>& processes, const Process& rescued) {
  for (const Process& process : processes) {
    if (&process != &rescued && process.socket && process.journal &&
        process.journal->header().settled) {
      protocol::send_value(process.socket.get(),
                           protocol::Request{protocol::Request::Kind::kKeepWaiting});
    }
  }
}

}  // namespace

void Collector::rescue(Process& process, LiveProcess& live, const CaptureWriter::Written* capture) {
  if (rescue_mode_ == RescueMode::kNever || is_rescued_already(process)) return;
  std::vector<Process*> peers;
  for (Process& other : living_) {
    if (are_peers(process, other)) peers.push_back(&other);
  }
  int64_t reminded_at = recorder::time_now();
  const int interrupts_before = rescue_listeners_.count_interrupts();
  const RescueOptions options{.mode = rescue_mode_,
                              .folder = capture != nullptr ? folder_of(capture->path) : folder_,
                              .stem = capture != nullptr ? capture->path.stem().string() : "",
                              .on_progress = [&](int64_t written, int64_t total) {
                                if (recorder::time_now() - reminded_at > kKeepWaitingInterval) {
                                  reminded_at = recorder::time_now();
                                  keep_others_waiting(living_, process);
                                }
                                listeners_.progress->moved("rescuing the weights", written, total);
                                return rescue_listeners_.count_interrupts() == interrupts_before;
                              }};
  auto result = rescue_job(process, live, peers, options);
  listeners_.progress->ended();
  if (!result) return;
  debug_log("the rescue of process {} has ended: {}", process.pid,
            result->refusal.empty() ? result->path.string() : result->refusal);
  // After a refusal, another rank may still have a sound state.
  if (!result->refusal.empty()) peers.clear();
  peers.push_back(&process);
  for (Process* rank : peers) rank->rescued_at_step = rank->journal->header().steps.load();
  collection_.rescues.push_back({capture != nullptr ? capture->path : "", std::move(*result),
                                 process.journal->header().group_count > 0});
}

void Collector::note_missed_rescue(const Process& process, const std::filesystem::path& capture) {
  const auto& header = process.journal->header();
  if (rescue_mode_ == RescueMode::kNever || header.steps == 0 || is_rescued_already(process))
    return;
  collection_.rescues.push_back(
      {capture,
       {.refusal = "the process had ended before its memory could be read"},
       header.group_count > 0});
}

// A rescue is reported right after its capture, since the job may go on for long.
void Collector::report_rescues_of_reported_captures() {
  const auto reported = std::ranges::stable_partition(collection_.rescues, [&](const auto& rescue) {
    return !collection_.reported.contains(rescue.capture);
  });
  if (reported.empty()) return;
  rescue_listeners_.on_survived(reported);
  collection_.rescues.erase(reported.begin(), reported.end());
}

}  // namespace torchrepro::collector
