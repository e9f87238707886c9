#include "recorder/collector/ended_processes.h"

#include <algorithm>

#include "base/debug_log.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "recorder/collector/decoder.h"

namespace torchrepro::collector {
namespace {

using Ended = EndedProcesses::Ended;

// These limits apply to processes that are not ranks. The most important process is kept whatever
// its size.
constexpr int kMostProcesses = 16;
constexpr int64_t kMostEndedBytes = 64 << 20;

// The times are in nanoseconds. A peer may record its error up to kLateNotice before the collector
// notices the process end that caused the error.
constexpr int64_t kLateNotice = 200'000'000;
constexpr int64_t kSameMoment = 5'000'000;
constexpr int64_t kRecent = 10'000'000'000;

bool has_trained(const Ended* ended) { return ended->process.journal->header().steps > 0; }

auto importance(const Ended& ended) {
  const auto errors = ended.process.journal->pending_errors();
  return std::tuple(std::ranges::count(errors, false, &journal::PendingError::continued) > 0,
                    has_trained(&ended) && !ended.finished, !errors.empty(), ended.process.gone);
}

}  // namespace

void EndedProcesses::add(Process process, bool is_command) {
  const JournalReader& journal = *process.journal;
  const bool finished = journal.header().state == journal::State::kClean;
  if (finished && journal.pending_errors().empty() && journal.header().group_count == 0) return;
  if (!finished && journal.entries(journal::Log::kEvents, journal.latest_events()).size() < 2)
    return;  // The process ran no op.
  Capture known;
  const Decoder decoder(journal, known);
  const auto rank = fact(known, facts::kRank);
  // A rank's helper processes inherit its rank number, but call no collectives.
  const bool is_rank = !rank.empty() && journal.header().group_count > 0;
  const auto master_port = fact(known, facts::kMasterPort);
  // A restarted rank replaces the earlier process. A rank of another job that ran at the same time
  // does not.
  const auto is_replaced = [&](const Ended& earlier) {
    return earlier.rank == rank &&
           (earlier.master_port == master_port || earlier.process.gone < process.joined);
  };
  if (is_rank) std::erase_if(ended_, is_replaced);
  const int64_t bytes = journal.resident_bytes();
  ended_.push_back({std::move(process), is_rank ? rank : "", fact(known, facts::kWorldSize),
                    master_port, finished, is_command && !finished, bytes});
  evict();
}

void EndedProcesses::evict() {
  for (;;) {
    int count = 0;
    int64_t bytes = 0;
    auto least = ended_.end();
    for (auto one = ended_.begin(); one != ended_.end(); ++one) {
      if (!one->rank.empty() || one->is_command) continue;
      ++count;
      bytes += one->bytes;
      if (least == ended_.end() || importance(*one) < importance(*least)) least = one;
    }
    if (count <= 1 || (count <= kMostProcesses && bytes <= kMostEndedBytes)) return;
    debug_log("the journal of process {} is released", least->process.pid);
    ended_.erase(least);
  }
}

void EndedProcesses::note_failure(const Process& process, const Failure& failure,
                                  const Capture* capture) {
  const bool has_cause =
      capture != nullptr && !is_non_op_error(*capture) && !is_secondary_failure(*capture);
  const auto text = failure.causes + "\n" + failure.uncaught;
  const bool timed_out = is_error_of_kind(text, ErrorKind::kPeerTimeout);
  const bool was_stopped = capture != nullptr && capture->end.kind == ProcessEnd::Kind::kStopped &&
                           is_secondary_failure(*capture);
  const bool is_secondary =
      was_stopped || is_error_of_kind(text, ErrorKind::kChildFailed) ||
      (is_error_of_kind(text, ErrorKind::kLostPeer) && !timed_out && !has_cause);
  failures_.push_back({failure.at, process.joined, is_secondary,
                       failure.state == journal::State::kFailed, has_cause,
                       capture != nullptr ? capture->collectives : std::vector<Collective>(),
                       process.journal->header().steps > 0});
}

bool EndedProcesses::ended_first(const Ended& ended) const {
  const int64_t gone = ended.process.gone;
  const auto came_later = [&](const FailedProcess& failure) {
    // A launcher stops the other ranks, whose handlers of SIGTERM may exit with any code.
    const bool exited_later =
        !ended.rank.empty() && !failure.raised && !failure.has_cause && failure.at > gone;
    return exited_later || (failure.is_secondary && failure.at > gone - kLateNotice);
  };
  const auto came_as_early = [&](const Ended& other) {
    return &other != &ended && !other.finished && other.rank.empty() == ended.rank.empty() &&
           other.process.gone < gone + kSameMoment && other.process.gone > gone - kRecent;
  };
  return !failures_.empty() && std::ranges::all_of(failures_, came_later) &&
         std::ranges::none_of(ended_, came_as_early);
}

bool EndedProcesses::left_others_waiting(const Ended& ended) const {
  if (ended.rank.empty()) return false;
  const auto own = ended.process.journal->collectives();
  return std::ranges::any_of(failures_, [&](const FailedProcess& failure) {
    const auto was_missed = [&](const Collective& call) {
      const int64_t count = count_in_group(own, call.group);
      return count < call.number &&
             (count > 0 || ended.world_size == std::to_string(call.group_size));
    };
    // A command may run one job after another.
    return !failure.has_cause && failure.joined < ended.process.gone &&
           std::ranges::any_of(failure.collectives, was_missed);
  });
}

// Returns the killed processes that are not ranks and whose end may be why the job failed.
std::vector<Ended*> EndedProcesses::suspects() {
  std::vector<Ended*> killed;
  for (auto& ended : ended_) {
    if (!ended.finished && ended.rank.empty()) killed.push_back(&ended);
  }
  if (killed.empty() || std::ranges::any_of(failures_, &FailedProcess::has_cause)) return {};
  const bool any_trained = std::ranges::any_of(killed, has_trained);
  if (any_trained) std::erase_if(killed, std::not_fn(has_trained));
  if (failures_.empty() && any_trained) return killed;
  if (std::ranges::all_of(failures_, &FailedProcess::is_secondary)) {
    // A pool stops its other workers once one has died.
    const int64_t last = killed.back()->process.gone;
    return {*std::ranges::find_if(
        killed, [&](const Ended* ended) { return ended->process.gone > last - kRecent; })};
  }
  // The job has reported its own failure, and it kills its helper processes as it exits.
  const FailedProcess& failure = failures_.front();
  // A failed process that was training is not a mere supervisor of the killed process.
  if (failure.raised && failure.trained) return {};
  std::erase_if(killed, [&](const Ended* ended) {
    return ended->process.gone > failure.at + (any_trained ? kLateNotice : -kLateNotice);
  });
  return killed.size() == 1 && (any_trained || !failure.raised) ? killed : std::vector<Ended*>();
}

std::vector<EndedProcesses::Chosen> EndedProcesses::choose() {
  // If the command's process was killed, the ends of its helper processes are only a consequence.
  const auto suspected =
      std::ranges::any_of(ended_, &Ended::is_command) ? std::vector<Ended*>() : suspects();
  std::vector<Chosen> chosen;
  for (auto& ended : ended_) {
    if (ended.finished ? left_others_waiting(ended)
                       : ended.is_command || !ended.rank.empty() ||
                             std::ranges::count(suspected, &ended) > 0) {
      chosen.push_back({&ended.process, !ended.finished && ended_first(ended)});
    }
  }
  return chosen;
}

}  // namespace torchrepro::collector
