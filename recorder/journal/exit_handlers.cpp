#include "recorder/journal/exit_handlers.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <mutex>
#include <utility>

#include "base/text.h"

namespace torchrepro::recorder {
namespace {

std::atomic<journal::Header*> reported_to = nullptr;

std::atomic<AbortListener> abort_listener = nullptr;
std::atomic<bool> is_terminating = false;
// The job's own handler of SIGABRT, if `on_terminate` has put our handler in front of it.
struct sigaction displaced_handler{};

void note_crash(int signal) {
  // The thread's name distinguishes a library's watchdog from the job's own code.
  if (journal::Header* header = reported_to; header != nullptr &&
                                             current_thread() != journal::kMainThread &&
                                             header->crashed_thread.front() == '\0') {
    ::prctl(PR_GET_NAME, header->crashed_thread.data());
  }
  note_end(journal::State::kSignalled, signal);
}

void on_crash(int signal) {
  note_crash(signal);
  // SA_RESETHAND has restored the default, unless a later handler has chained to this one.
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// The listener runs Python code, for which a handler's alternate stack is too small.
bool is_on_own_stack() {
  stack_t stack{};
  return ::sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_ONSTACK) == 0;
}

// Python's faulthandler passes the signal on from its alternate stack. The signal stays blocked
// until that handler has returned, and then arrives again on the thread's own stack.
void raise_after_outer_handler(int signal, ucontext_t& outer) {
  ::sigaddset(&outer.uc_sigmask, signal);
  ::pthread_sigmask(SIG_SETMASK, &outer.uc_sigmask, nullptr);
  std::raise(signal);
}

void on_abort_signal(int signal, siginfo_t* info, void* context) {
  const bool is_own_abort = info != nullptr && info->si_code == SI_TKILL;
  if (info == nullptr || info->si_code != SI_TIMER) note_crash(signal);
  const AbortListener listener = abort_listener;
  if (is_own_abort && listener != nullptr) {
    if (!is_on_own_stack())
      return raise_after_outer_handler(signal, *static_cast<ucontext_t*>(context));
    listener(is_terminating);
  }
  abort_listener = nullptr;
  const auto next = std::exchange(displaced_handler, {});
  ::sigaction(signal, &next, nullptr);
  std::raise(signal);
}

// The handler stays in place while it runs, so that a second thread's abort waits for the first.
void install_abort_handler() {
  struct sigaction action{};
  action.sa_sigaction = on_abort_signal;
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  struct sigaction before{};
  if (::sigaction(SIGABRT, &action, &before) == 0 && before.sa_sigaction != on_abort_signal)
    displaced_handler = before;
}

void on_process_exit(int code, void* /*unused*/) {
  note_end(code == 0 ? journal::State::kClean : journal::State::kExited, code);
}

std::terminate_handler earlier_terminate = nullptr;

// NCCL's watchdog ends a process by throwing on the watchdog's thread. Only the exception's message
// says whether this rank failed or was waiting for another rank.
[[noreturn]] void on_terminate() {
  journal::Header* header = reported_to;
  if (const auto thrown = std::current_exception();
      thrown && header != nullptr && header->state == journal::State::kRunning) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::exception& error) {
      journal::put_text(header->failure_texts.uncaught, error.what());
    } catch (...) {
      journal::put_text(header->failure_texts.uncaught, "an exception with no message");
    }
    note_end(journal::State::kSignalled, SIGABRT);
  }
  if (header != nullptr && !is_terminating.exchange(true)) install_abort_handler();
  if (earlier_terminate != nullptr) earlier_terminate();
  std::abort();
}

void install_handlers() {
  earlier_terminate = std::set_terminate(on_terminate);
  ::on_exit(on_process_exit, nullptr);
  for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    if (signal == SIGABRT) {
      install_abort_handler();
      continue;
    }
    action.sa_handler = on_crash;
    action.sa_flags = SA_RESETHAND | SA_NODEFER | SA_ONSTACK;
    ::sigaction(signal, &action, nullptr);
  }
}

}  // namespace

void report_end_to(journal::Header* header, AbortListener on_abort) {
  static std::once_flag installed;
  abort_listener = on_abort;
  reported_to = header;
  if (header != nullptr) std::call_once(installed, install_handlers);
}

uint32_t current_thread() {
  const auto thread = static_cast<pid_t>(::syscall(SYS_gettid));  // glibc 2.28 has no gettid.
  return thread == ::getpid() ? journal::kMainThread : thread;
}

int64_t time_now() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

void note_end(journal::State state, int code) {
  journal::Header* header = reported_to;
  if (header == nullptr || header->state != journal::State::kRunning) return;
  header->failed_at = time_now();
  header->failed_thread = current_thread();
  header->code = code;
  header->state = state;
}

std::string describe_host_peak(int whose) {
  rusage usage{};
  ::getrusage(whose, &usage);
  return "host: " + format_size(usage.ru_maxrss * 1024) + " at the peak";
}

}  // namespace torchrepro::recorder
