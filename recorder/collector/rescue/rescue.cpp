#include "recorder/collector/rescue/rescue.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <thread>

#include "base/debug_log.h"
#include "base/text.h"
#include "formats/facts.h"
#include "recorder/collector/capture_folder.h"
#include "recorder/collector/decoder.h"
#include "recorder/collector/rescue/rescue_writer.h"
#include "recorder/journal/exit_handlers.h"

namespace torchrepro::collector {
namespace {

using SteadyClock = std::chrono::steady_clock;

// A rank may be a little behind the failed rank, and then needs some time to finish its step.
constexpr std::chrono::seconds kTimeForPeersToCatchUp(10);
constexpr std::chrono::milliseconds kPeerPollInterval(100);

// A process's place in its job.
struct JobMember {
  int rank = 0;
  int world_size = 1;
  std::string master_port;
  bool runs_python = false;
};

JobMember member_of(const Process& process) {
  Capture definitions;
  const Decoder decoder(*process.journal, definitions);
  const auto number = [&](std::string_view key, int otherwise) {
    return static_cast<int>(parse_integer(fact(definitions, key)).value_or(otherwise));
  };
  return {number(facts::kRank, 0), number(facts::kWorldSize, 1),
          fact(definitions, facts::kMasterPort), definitions.facts.contains(facts::kPython)};
}

// Returns when the process finished its first step, or nothing if it has finished none.
std::optional<int64_t> training_began_at(const JournalReader& journal) {
  std::optional<int64_t> time;
  for (const auto& [kind, body] : journal.entries(journal::Log::kEvents, journal.latest_events())) {
    if (kind != journal::Kind::kTrainingStep) continue;
    if (const auto marks = Cursor(body).get<journal::TrainingStep>(); marks.first_ended_at != 0)
      time = marks.first_ended_at;
  }
  return time;
}

void require_no_refusal(const std::string& refusal) {
  if (!refusal.empty()) throw RescueRefused(refusal);
}

bool has_statistics(const TrainingState& state) {
  return std::ranges::any_of(state.files, [](const StateFile& file) {
    return std::ranges::count(file.tensors, TensorRole::kStatistics, &StateTensor::role) > 0;
  });
}

// Decides what the rescue of one job holds. The ranks that it has asked stay held while it lives.
class RescuePlanner {
 public:
  RescuePlanner(const Process& failed, LiveProcess& live, std::span<Process* const> peers)
      : failed_(failed), live_(live), peers_(peers), member_(member_of(failed)) {}

  RescuePlan plan() {
    const JobHistory& history = live_.history();
    const JobHistory::Step* step = last_finished_step(history);
    if (step == nullptr || step->marks.first_ended_at == 0)
      throw RescueRefused("the GPU had not finished a step");
    RankState own = read_rank_state(live_, failed_.journal->header(), history, *step);
    own.rank = member_.rank;
    finished_steps_ = own.finished_steps;
    plan_.world_size = member_.world_size;
    plan_.generators[own.rank] = file_of_generators(step->generators);
    deadline_ = SteadyClock::now() + kTimeForPeersToCatchUp;
    if (own.state.is_replicated) {
      for (const Process* peer : peers_) add_generators_of(*peer);
      if (own.rank != 0 && has_statistics(own.state)) {
        plan_.caveats.push_back(
            fmt::format("The running statistics are those of rank {}, not rank 0.", own.rank));
      }
    } else if (member_.world_size > 1) {
      add_states_of_peers(own.state);
    }
    // The failed rank comes last, because reading its dead GPU may have to let the rank end.
    plan_.ranks.push_back(std::move(own));
    const auto lacks = [&](StateFile::Part part) {
      return std::ranges::any_of(plan_.ranks, [&](auto& rank) { return !rank.state.has(part); });
    };
    if (lacks(StateFile::Part::kOptimizer)) plan_.drop_optimizer("");
    if (lacks(StateFile::Part::kScaler)) {
      for (RankState& rank : plan_.ranks) rank.state.drop(StateFile::Part::kScaler);
    }
    return std::move(plan_);
  }

 private:
  // Reads a running rank's history until `has_caught_up` holds, or until the time is up. Returns
  // nothing if the journal never held still.
  template <typename Read, typename Condition>
  std::optional<JobHistory> wait_for_peer(const Read& read, const Condition& has_caught_up) const {
    for (std::optional<JobHistory> history;; std::this_thread::sleep_for(kPeerPollInterval)) {
      try {
        history.emplace(read());
      } catch (const UnreadableMemory&) {
        throw;
      } catch (const std::exception& error) {
        debug_log("the journal of a running rank cannot be read yet: {}", error.what());
      }
      if ((history && has_caught_up(*history)) || SteadyClock::now() > deadline_) return history;
    }
  }

  // With DDP, the ranks differ only in their random states, which their journals hold.
  void add_generators_of(const Process& peer) {
    const auto history = wait_for_peer(
        [&] { return JobHistory(*peer.journal, {}); },
        [&](const JobHistory& one) {
          return !one.steps().empty() && one.steps().back().marks.finished >= finished_steps_;
        });
    if (!history) return;
    for (const auto& [marks, generators] : history->steps()) {
      if (marks.finished == finished_steps_)
        plan_.generators[member_of(peer).rank] = file_of_generators(generators);
    }
  }

  void add_state_of(const Process& peer, int rank) {
    if (!peer.service || peer.journal->header().state == journal::State::kSignalled)
      throw RescueRefused("its process cannot be asked");
    LiveProcess& live =
        held_.emplace_back(peer.service.get(), *peer.journal, LiveProcess::State::kRunning);
    const auto history = wait_for_peer([&] { return live.read_history_again(); },
                                       [&](const JobHistory& one) {
                                         const auto* step = last_finished_step(one);
                                         return step && step->marks.finished >= finished_steps_;
                                       });
    const JobHistory::Step* step = history ? last_finished_step(*history) : nullptr;
    if (step == nullptr || step->marks.finished != finished_steps_) {
      throw RescueRefused(fmt::format("it had finished {}, and rank {} had finished {}",
                                      count_of(step ? step->marks.finished : 0, "step"),
                                      member_.rank, finished_steps_));
    }
    plan_.ranks.push_back(read_rank_state(live, peer.journal->header(), *history, *step));
    plan_.ranks.back().rank = rank;
    plan_.generators[rank] = file_of_generators(step->generators);
  }

  // Returns why the state of some rank on this machine is missing, or an empty text.
  std::string try_to_add_states(int local_ranks) {
    if (const int64_t missing = local_ranks - 1 - std::ssize(peers_); missing > 0)
      return fmt::format("{} of the job could not be reached", count_of(missing, "rank"));
    for (const Process* peer : peers_) {
      const int rank = member_of(*peer).rank;
      try {
        add_state_of(*peer, rank);
      } catch (const std::runtime_error& error) {
        return fmt::format("the state of rank {} is missing: {}", rank, error.what());
      }
    }
    return "";
  }

  // Without DDP, each rank may hold another part of the model.
  void add_states_of_peers(const TrainingState& own) {
    const int local_ranks = own.local_ranks > 0 ? own.local_ranks : member_.world_size;
    const std::string problem = try_to_add_states(local_ranks);
    plan_.is_per_rank = problem.empty();
    if (!plan_.is_per_rank) {
      if (own.is_sharded) throw RescueRefused(problem);
      plan_.ranks.clear();
      plan_.caveats.push_back(
          fmt::format("This is the state of rank {} alone, because {}.", member_.rank, problem));
    } else if (local_ranks < member_.world_size) {
      plan_.caveats.push_back(fmt::format(
          "This machine ran {} of {} ranks. The other machines need rescues of the same step.",
          local_ranks, member_.world_size));
    }
  }

  const Process& failed_;
  LiveProcess& live_;
  std::span<Process* const> peers_;
  JobMember member_;
  int64_t finished_steps_ = 0;
  SteadyClock::time_point deadline_;
  std::list<LiveProcess> held_;
  RescuePlan plan_;
};

void fit_on_disk(RescuePlan& plan, const RescueOptions& options) {
  const int64_t free_bytes = free_bytes_at(options.folder);
  const auto check = [&] {
    return check_disk_space(options.mode, plan.size_in_bytes(), free_bytes);
  };
  const std::string refusal = check();
  if (refusal.empty()) return;
  if (options.mode == RescueMode::kAlways) plan.drop_optimizer("the disk has no room for it");
  if (!check().empty()) throw RescueRefused(refusal);
}

}  // namespace

std::optional<RescueResult> rescue_job(const Process& failed, LiveProcess& live,
                                       std::span<Process* const> peers,
                                       const RescueOptions& options) {
  try {
    const auto began_at = training_began_at(*failed.journal);
    if (!began_at || !member_of(failed).runs_python) return std::nullopt;
    const std::chrono::nanoseconds trained(recorder::time_now() - *began_at);
    require_no_refusal(
        check_training_time(options.mode, std::chrono::floor<std::chrono::seconds>(trained)));
    RescuePlanner planner(failed, live, peers);
    RescuePlan plan = planner.plan();
    fit_on_disk(plan, options);
    RescueOptions named = options;
    if (named.stem.empty()) {
      named.stem = capture_stem(live.history().trace(), failed.journal->header().steps);
    }
    return write_rescue(std::move(plan), named);
  } catch (const UnreadableMemory& error) {
    return RescueResult{fmt::format("the job's memory could not be read: {}", error.what())};
  } catch (const std::system_error& error) {
    return RescueResult{
        fmt::format("cannot write to {}: {}", options.folder.string(), error.code().message())};
  } catch (const std::exception& error) {
    return RescueResult{error.what()};
  }
}

bool are_peers(const Process& one, const Process& other) {
  if (&one == &other || !other.journal || other.journal->header().group_count == 0) return false;
  try {
    const JobMember first = member_of(one);
    const JobMember second = member_of(other);
    return first.world_size > 1 && first.world_size == second.world_size &&
           first.master_port == second.master_port && first.rank != second.rank;
  } catch (const std::exception& error) {
    debug_log("the journal of process {} cannot be read: {}", other.pid, error.what());
    return false;
  }
}

}  // namespace torchrepro::collector
