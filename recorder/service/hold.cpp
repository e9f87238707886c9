#include "recorder/service/hold.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <thread>

#include "base/debug_log.h"
#include "pytorch/device/device.h"
#include "recorder/service/interpreter_hooks.h"
#include "recorder/service/requests.h"
#include "recorder/service/service_thread.h"
#include "recorder/set_up.h"

namespace torchrepro::recorder {
namespace {

using namespace std::chrono_literals;

// The thread that is holding the process, or 0. Several threads may try to end it at once: NCCL's
// watchdog aborts while the main thread reports the same fault as an exception.
std::atomic<pid_t> holding_thread = 0;
std::atomic<bool> is_aborting = false;

pid_t this_thread_id() { return static_cast<pid_t>(::syscall(SYS_gettid)); }

void wait_for_turn() {
  for (pid_t nobody = 0; !holding_thread.compare_exchange_weak(nobody, this_thread_id());
       nobody = 0) {
    std::this_thread::sleep_for(1ms);
  }
}

// Lets one thread at a time hold the process. If another thread has aborted meanwhile, the
// destructor never returns, since the process must end by that abort.
class Turn {
 public:
  Turn() { wait_for_turn(); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    holding_thread = 0;
    while (is_aborting) ::pause();
  }
};

// Raises SIGABRT if it stays armed for too long. It uses plain system calls, since the process may
// have aborted inside malloc.
class AbortTimer {
 public:
  AbortTimer() {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGABRT;
    ::syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &id_);
  }
  AbortTimer(const AbortTimer&) = delete;
  AbortTimer& operator=(const AbortTimer&) = delete;
  ~AbortTimer() { ::syscall(SYS_timer_delete, id_); }

  [[nodiscard]] bool exists() const { return id_ >= 0; }

  void arm(bool armed) const {
    constexpr time_t kSeconds = 20;
    const itimerspec time{{}, {armed ? kSeconds : 0, 0}};
    ::syscall(SYS_timer_settime, id_, 0, &time, nullptr);
  }

 private:
  int id_ = -1;
};

// Freezes the recording, and writes the state of its devices into the journal. Returns whether the
// devices are alive and idle.
bool settle(Recording& recording, std::chrono::milliseconds timeout) {
  auto& header = recording.journal().header();
  auto& texts = header.failure_texts;
  bool devices_idle = true;
  bool any_busy = false;
  const auto devices = recording.freeze();
  for (const auto device : devices) {
    const auto health = device::check_health(device, timeout);
    devices_idle &= health.idle;
    any_busy |= !health.idle && health.error.empty();
    debug_log("{} after the failure: {}", device.str(),
              health.idle            ? "idle"
              : health.error.empty() ? "still busy"
                                     : health.error);
    if (!health.error.empty()) journal::put_text(texts.device_error, health.error);
  }
  journal::put_text(texts.set_up, describe_set_up(devices, journal::text_of(texts.causes)));
  header.devices_checked = !any_busy;
  header.settled = true;
  return devices_idle;
}

}  // namespace

void hold_after_failure(const GuardedDescriptor& socket, Recording& recording) {
  const Turn turn;
  const bool devices_idle = settle(recording, 10s);
  if (protocol::send(socket.get(), protocol::Message::kFailed))
    serve_requests(socket, recording, devices_idle);
  stop_service_thread();
}

void hold_before_exit(const GuardedDescriptor& socket, Recording& recording) {
  const Turn turn;
  if (protocol::send(socket.get(), protocol::Message::kEnding))
    serve_requests(socket, recording, /*devices_idle=*/false);
}

void pause_for_request(const GuardedDescriptor& socket, Recording& recording) {
  // This thread may hold the GIL, which a thread that is holding the process would need.
  if (holding_thread != 0) return;
  const Turn turn;
  const auto devices = recording.begin_pause();
  if (!devices) return;
  for (const auto device : *devices) device::check_health(device, 2s);
  if (protocol::send(socket.get(), protocol::Message::kPaused))
    serve_requests(socket, recording, /*devices_idle=*/false);
}

void hold_before_abort(const GuardedDescriptor& socket, Recording& recording) {
  if (holding_thread == this_thread_id()) return;
  const AbortTimer timer;
  if (!timer.exists()) return;
  is_aborting = true;
  interpreter_hooks.let_other_threads_run();
  wait_for_turn();  // This turn never ends.
  if (recording.journal().header().settled) return;
  stop_service_thread();
  timer.arm(true);
  if (!recording.make_usable_in_abort()) return;
  interpreter_hooks.stop_other_threads();
  const bool devices_idle = settle(recording, 1s);
  timer.arm(false);
  if (protocol::send(socket.get(), protocol::Message::kFailed))
    serve_requests(socket, recording, devices_idle, [&](bool busy) { timer.arm(busy); });
}

void forget_holds() {
  holding_thread = 0;
  is_aborting = false;
}

}  // namespace torchrepro::recorder
