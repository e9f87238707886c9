#include "recorder/encoding/recording_lock.h"

#include <vector>

#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

TEST_CASE("the recording's lock admits one thread at a time, and knows its holder") {
  constexpr int kThreads = 4;
  constexpr int kRounds = 50'000;
  RecordingLock lock;
  int count = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&] {
        for (int round = 0; round < kRounds; ++round) {
          const HeldLock held(lock);
          count += lock.is_held_by_this_thread() ? 1 : 0;
        }
      });
    }
  }
  CHECK(count == kThreads * kRounds);
  const HeldLock held(lock);
  bool other_holds_or_gets_it = true;
  std::thread([&] {
    other_holds_or_gets_it = lock.is_held_by_this_thread() || lock.try_lock();
  }).join();
  CHECK_FALSE(other_holds_or_gets_it);
}

}  // namespace
}  // namespace torchrepro::recorder
