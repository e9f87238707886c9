#pragma once

#include <chrono>
#include <functional>

#include "replayer/analysis/replay.h"

// The driver of the search. minimize.cpp makes one Reducer, and the passes propose candidates to it
// on the same thread. Each candidate is replayed in a child process.
namespace torchrepro::minimizer {

// Holds the smallest case found so far. It accepts a candidate only if the candidate is smaller
// (see order.h) and fails in the same way (see `same_failure`).
class Reducer {
 public:
  using Clock = std::chrono::steady_clock;

  // Lets the command stop the search and show its progress.
  struct Control {
    Clock::time_point deadline = Clock::time_point::max();
    std::function<bool()> interrupted = [] { return false; };
    std::function<void(const Reducer&)> on_try = [](const Reducer&) {};
  };

  // Tests a candidate in place of a replay. It returns the failure if the candidate still fails in
  // the same way.
  using Judge = std::function<std::optional<Failed>(const Capture&, const ReplayOptions&)>;

  Reducer(Capture capture, Failed failure, ReplayOptions options, Control control,
          Judge judge = nullptr);

  // Makes the candidate the best case if it is smaller and its last op fails in the same way.
  // Returns true if the candidate was accepted.
  bool attempt(Capture candidate);

  // Works like `attempt`, but the candidate need not be smaller, and is replayed even after the
  // search has stopped. With `message_may_change`, the error's message is not compared.
  bool replace_best(Capture candidate, bool message_may_change);

  [[nodiscard]] const Capture& best() const { return best_; }
  [[nodiscard]] const Failed& failure() const { return failure_; }
  [[nodiscard]] int64_t tries() const { return tries_; }
  [[nodiscard]] int64_t accepted() const { return accepted_; }

  // Returns the options for one more replay, with a timeout that ends at the deadline.
  [[nodiscard]] ReplayOptions options() const;

  // Returns true after the deadline or an interrupt. `attempt` then rejects every candidate.
  [[nodiscard]] bool stopped() const;

 private:
  [[nodiscard]] bool is_ill_formed(const Capture& candidate) const;
  [[nodiscard]] std::optional<Failed> failure_in_replay(const Capture& candidate,
                                                        const ReplayOptions& options,
                                                        bool message_may_change) const;

  Capture best_;
  Failed failure_;
  ReplayOptions options_;
  Control control_;
  Judge judge_;
  // True once a single op fails on a device and passes on the CPU. A candidate that does not pass
  // on the CPU is then ill-formed.
  bool cpu_can_judge_ = false;
  int64_t tries_ = 0;
  int64_t accepted_ = 0;
};

// Returns true if both failures are in the same op, with the same message apart from its numbers,
// and on the same value against the same bound. A bound that only counts another argument's
// elements may differ.
bool same_failure(const Capture& capture, const Failed& failure, const Capture& other_capture,
                  const Failed& other);

// Returns the depth at which the search replays in this mode. On a device, ops with unknown inputs
// run too, because a failure there may not depend on any known value.
Depth depth_for(Mode mode);

}  // namespace torchrepro::minimizer
