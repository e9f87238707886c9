#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

namespace torchrepro::recorder {

// The lock of a Recording, which each op takes twice and which is nearly always free.
//
// Releasing a std::mutex is an atomic operation, so it waits until the op's record has reached the
// CPU's cache. This lock is released by a plain store. A thread that finds the lock taken polls.
class RecordingLock {
 public:
  bool try_lock() {
    const void* nobody = nullptr;
    return owner_.compare_exchange_strong(nobody, __builtin_thread_pointer(),
                                          std::memory_order_acquire);
  }
  void lock() {
    if (!try_lock()) [[unlikely]]
      wait();
  }
  void unlock() { owner_.store(nullptr, std::memory_order_release); }

  // May be called in a signal handler.
  [[nodiscard]] bool is_held_by_this_thread() const { return owner_ == __builtin_thread_pointer(); }

 private:
  // Recording one op takes less than a microsecond, but saving a large tensor takes much longer.
  [[gnu::noinline]] void wait() {
    constexpr int kTriesBeforeSleep = 100;
    for (int tries = 0; !try_lock(); tries = std::min(tries + 1, kTriesBeforeSleep)) {
      if (tries < kTriesBeforeSleep) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    }
  }

  std::atomic<const void*> owner_ = nullptr;
};

using HeldLock = std::unique_lock<RecordingLock>;

}  // namespace torchrepro::recorder
