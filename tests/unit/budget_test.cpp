#include "recorder/snapshots/budget.h"

#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kMiB = 1 << 20;

// A job with 100 ops in each step.
class Job {
 public:
  Job() { run(8, 1ms); }

  void run(int steps, Budget::Seconds length) {
    for (int step = 0; step < steps; ++step) {
      now_.job_ops += 100;
      budget_.begin_window(length, now_);
    }
  }

  [[nodiscard]] bool allows(const Cost& cost) const { return budget_.allows(cost, now_); }

  [[nodiscard]] Budget& budget() { return budget_; }

  // Asks for up to `most` small copies, and returns how many the budget allows.
  int copies(Priority priority, int most = 1000, bool one_off = false, bool is_buffer = false) {
    const Cost cost{priority, 8, 1, one_off, is_buffer};
    int made = 0;
    for (; made < most && allows(cost); ++made, ++now_.launches) budget_.spend(cost, now_);
    return made;
  }

 private:
  Budget budget_{1024 * kMiB, BudgetMode::kDefault};
  LaunchCounts now_;
};

TEST_CASE("bytes follow the usual step, and not one pause") {
  Job job;
  const Cost weight{Priority::kState, 10 * kMiB, 1};
  job.run(1, 600s);
  CHECK_FALSE(job.allows(weight));
  job.run(4, 1s);
  CHECK(job.allows(weight));
}

TEST_CASE("a short step copies only small checked operands from its device") {
  Job job;
  CHECK(job.allows({Priority::kCheckedOperand, 3 * kMiB, 2}));
  CHECK_FALSE(job.allows({Priority::kCheckedOperand, 16 * kMiB, 8}));
  CHECK(job.allows({Priority::kCheckedOperand, 16 * kMiB, 0}));
  job.run(4, 100ms);
  CHECK(job.allows({Priority::kCheckedOperand, 16 * kMiB, 8}));
}

TEST_CASE("checked operands may take more launches than state, and not any number") {
  CHECK(Job().copies(Priority::kState) == 11);
  CHECK(Job().copies(Priority::kCrossCheck) == 11);
  CHECK(Job().copies(Priority::kCheckedOperand) == 100);
}

TEST_CASE("state leaves the launches that checked operands took in the last step") {
  Job job;
  job.copies(Priority::kCheckedOperand, 3);
  job.copies(Priority::kCrossCheck, 2);
  job.run(1, 1ms);
  CHECK(job.copies(Priority::kState) == 6);
  CHECK(job.copies(Priority::kCrossCheck) == 2);
}

TEST_CASE("state that is new may go over the budget, but not in every step") {
  Job job;
  CHECK(job.copies(Priority::kState, 1000, /*one_off=*/true) > 200);
  job.run(1, 1ms);
  CHECK(job.copies(Priority::kState, 1000, /*one_off=*/true) == 11);
}

TEST_CASE("weights take neither the bytes nor the launches of overwritten buffers") {
  Job job;
  job.copies(Priority::kState, 1000, /*one_off=*/true);
  job.budget().spend({Priority::kState, 5 * kMiB / 2}, {});
  CHECK(job.copies(Priority::kState, 159, /*one_off=*/true) == 0);
  CHECK(job.copies(Priority::kState, 159, /*one_off=*/true, /*is_buffer=*/true) == 159);
}

TEST_CASE("a batched copy leaves bytes for the step's other reads") {
  Job job;
  job.budget().spend({Priority::kState, job.budget().bytes_to_batch(/*of_buffers=*/false)}, {});
  CHECK(job.allows({Priority::kState, kMiB / 2, 1}));
  CHECK_FALSE(job.allows({Priority::kState, kMiB, 1}));
}

TEST_CASE("the limit on a small model follows a real change of pace, and not jitter") {
  Job job;
  job.run(5, 1s);
  CHECK(job.budget().most_weight_bytes() == 20'000'000);
  job.run(5, 900ms);
  CHECK(job.budget().most_weight_bytes() == 20'000'000);
  job.run(5, 500ms);
  CHECK(job.budget().most_weight_bytes() == 10'000'000);
}

}  // namespace
}  // namespace torchrepro::recorder
