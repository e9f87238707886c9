// The part of the Collector that reports a training job which runs no op for long. The job is left
// alive. A stop signal ends the job's threads at once, so the threads are asked for their lines as
// soon as a pause is unusual.

#include <algorithm>
#include <ranges>

#include "base/debug_log.h"
#include "recorder/collector/collector.h"

namespace torchrepro::collector {
namespace {

constexpr int64_t kDefaultStallLimit = 600 * kSecond;
constexpr int64_t kLongestPausesInStall = 20;

bool is_still_running(const Process& process) {
  return process.journal && process.journal->header().state == journal::State::kRunning;
}

bool has_run_backward(const Process& process) {
  return is_still_running(process) && process.journal->header().backward_frame != 0;
}

}  // namespace

void Collector::watch_for_stall() {
  if (!stall_watch_ || std::ranges::none_of(living_, has_run_backward)) return;
  StallWatch& watch = *stall_watch_;
  // A rank may wait for long while another rank works, as when one rank evaluates.
  int64_t idle_time = INT64_MAX;
  int64_t longest_pause = 0;
  bool is_unusual = true;
  for (const Process& process : living_ | std::views::filter(is_still_running)) {
    idle_time = std::min(idle_time, process.activity.idle_time());
    if (!has_run_backward(process)) continue;
    longest_pause = std::max(longest_pause, process.activity.longest_pause());
    is_unusual &= process.activity.is_unusual_pause();
  }
  if (idle_time == 0 && std::exchange(watch.has_asked, false)) {
    watch.has_reached_limit = false;
    for (Process& process : living_) process.stalled_threads.reset();
  }
  int64_t limit =
      watch.limit.value_or(std::max(kDefaultStallLimit, kLongestPausesInStall * longest_pause));
  // A job whose pauses are longer than the limit hears of them only once.
  if (!watch.captures.empty()) limit = std::max(limit, 2 * longest_pause);
  const bool is_stopping =
      std::ranges::any_of(living_, [](const Process& one) { return one.at_stop.has_value(); });
  if (is_stopping || watch.has_reached_limit) return;
  watch.has_reached_limit = idle_time >= limit;
  if (watch.has_reached_limit || (is_unusual && idle_time >= kSecond && !watch.has_asked)) {
    watch.has_asked = true;
    ask_for_stalled_threads();
  }
  if (watch.has_reached_limit) report_stall();
}

void Collector::ask_for_stalled_threads() {
  bool is_training = false;
  for (Process& process : living_ | std::views::filter(has_run_backward)) {
    process.stalled_threads = ask_for_threads(socket_name_, *process.journal);
    is_training |= process.stalled_threads && process.stalled_threads->is_in_training_loop;
  }
  debug_log("the job stands still, {} its training loop", is_training ? "inside" : "outside");
  if (is_training) return;
  for (Process& process : living_) process.stalled_threads.reset();
}

void Collector::report_stall() {
  std::vector<std::unique_ptr<ProvisionalCapture>> captures;
  std::vector<std::filesystem::path> paths;
  for (Process& process : living_) {
    if (!process.stalled_threads || !process.journal) continue;
    if (!write_provisionally(process, failure_of_idle(process))) continue;
    captures.push_back(*std::exchange(process.provisional, std::nullopt));
    paths.push_back(captures.back()->path());
  }
  if (paths.empty() || !stall_watch_) return;
  stall_watch_->captures = std::move(captures);
  listeners_.on_survived(paths, /*is_repeat=*/false);
}

// The captures stay if the job has failed, and has left no newer capture.
void Collector::settle_stall_captures(bool job_failed) {
  if (!stall_watch_) return;
  const auto captures = std::exchange(stall_watch_->captures, {});
  if (!job_failed || !stall_watch_->has_reached_limit || !collection_.captures.empty()) return;
  for (const auto& capture : captures) {
    capture->keep();
    collection_.reported.insert(collection_.captures.emplace_back(capture->path()));
  }
}

}  // namespace torchrepro::collector
