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

#include "base/text.h"

namespace torchrepro::recorder {
namespace {

std::atomic<journal::Header*> reported_to = nullptr;

void on_crash(int signal) {
  // The thread's name distinguishes a library's watchdog from the job's own code.
  if (journal::Header* header = reported_to;
      header != nullptr && current_thread() != journal::kMainThread) {
    ::prctl(PR_GET_NAME, header->crashed_thread.data());
  }
  note_end(journal::State::kSignalled, signal);
  // SA_RESETHAND has restored the default, unless a later handler has chained to this one.
  std::signal(signal, SIG_DFL);
  std::raise(signal);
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
    // The signal is noted here, because a SIGABRT handler of the job may keep on_crash from
    // running.
    note_end(journal::State::kSignalled, SIGABRT);
  }
  if (earlier_terminate != nullptr) earlier_terminate();
  std::abort();
}

void install_handlers() {
  earlier_terminate = std::set_terminate(on_terminate);
  ::on_exit(on_process_exit, nullptr);
  for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = on_crash;
    action.sa_flags = SA_RESETHAND | SA_NODEFER | SA_ONSTACK;
    ::sigaction(signal, &action, nullptr);
  }
}

}  // namespace

void report_end_to(journal::Header* header) {
  static std::once_flag installed;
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
