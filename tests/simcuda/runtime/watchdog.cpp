#include "watchdog.h"

#include <pthread.h>

#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include "api.h"

namespace simcuda {
namespace {

thread_local int depth = 0;
thread_local bool found_fault = false;

void* throw_as_nccl_does(void* /*unused*/) {
  ::pthread_setname_np(::pthread_self(), "pt_nccl_watchdg");
  throw std::runtime_error(
      std::string("Process group watchdog thread terminated with exception: CUDA error: ") +
      cudaGetErrorString(sticky_error()));
}

void abort_if_asked() {
  const int64_t mode = int_from_env("SIMCUDA_ABORT", 0);
  if (mode == 0) return;
  pthread_t thread{};
  if (mode != 2 || ::pthread_create(&thread, nullptr, throw_as_nccl_does, nullptr) != 0) {
    std::abort();
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

}  // namespace

CallLock::CallLock() {
  runtime_mutex().lock();
  ++depth;
}

CallLock::~CallLock() {
  runtime_mutex().unlock();
  if (--depth == 0 && std::exchange(found_fault, false)) abort_if_asked();
}

void kill_devices(cudaError_t error) {
  sticky_error() = error;
  found_fault = true;
}

}  // namespace simcuda
