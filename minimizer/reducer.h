#pragma once

#include <chrono>
#include <functional>

#include "replayer/analysis/replay.h"

namespace torchrepro::minimizer {

// Holds the smallest case found so far, and accepts a candidate only if it is smaller and fails in
// the same way: in the same op, with the same message, and on the same value against the same
// bound. A bound that is only a count of another argument's elements may shrink. The passes call
// it.
class Reducer {
 public:
  using Clock = std::chrono::steady_clock;

  struct Control {
    Clock::time_point deadline = Clock::time_point::max();
    std::function<bool()> interrupted = [] { return false; };
    std::function<void(const Reducer&)> on_try = [](const Reducer&) {};
  };

  // Takes the place of a replay, and says whether a candidate still fails in the same way.
  using Judge = std::function<std::optional<Failed>(const Capture&, const ReplayOptions&)>;

  Reducer(Capture capture, Failed failure, ReplayOptions options, Control control,
          Judge judge = nullptr);

  // Makes the candidate the best if its last op fails as the first case did.
  bool attempt(Capture candidate);

  // The same for a candidate that need not be smaller, and is tried even after the search has been
  // stopped. With `message_may_change`, any error of the same op will do.
  bool replace_best(Capture candidate, bool message_may_change);

  [[nodiscard]] const Capture& best() const { return best_; }
  [[nodiscard]] const Failed& failure() const { return failure_; }
  [[nodiscard]] int64_t tries() const { return tries_; }
  [[nodiscard]] int64_t accepted() const { return accepted_; }

  // The options for one more replay, which ends by the deadline.
  [[nodiscard]] ReplayOptions options() const;

  // Once this is true, every attempt is refused without a replay.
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
  bool cpu_can_judge_ = false;
  int64_t tries_ = 0;
  int64_t accepted_ = 0;
};

bool same_failure(const Capture& capture, const Failed& failure, const Capture& other_capture,
                  const Failed& other);

// How deep a mode must replay to see a failure that depends on no known value.
Depth depth_for(Mode mode);

}  // namespace torchrepro::minimizer
