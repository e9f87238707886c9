#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>

#include "base/debug_log.h"
#include "recorder/active_recording.h"

namespace torchrepro::recorder {

// Starts a thread of the recorder inside the job's process, and returns whether that has succeeded.
// The thread inherits a full mask, so that the job's signals go to the job's own threads.
template <typename Work>
bool start_thread_without_signals(Work work) {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  bool has_started = true;
  try {
    std::thread([work = std::move(work)]() mutable {
      ::pthread_setname_np(::pthread_self(), "torchrepro");
      const HookBypass bypass;
      try {
        work();
      } catch (const std::exception& error) {
        debug_log("a thread that serves the collector has failed: {}", error.what());
      }
    }).detach();
  } catch (const std::system_error& error) {
    debug_log("no thread serves the collector: {}", error.what());
    has_started = false;
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return has_started;
}

}  // namespace torchrepro::recorder
