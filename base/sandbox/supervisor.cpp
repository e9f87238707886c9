#include "base/sandbox/supervisor.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstring>
#include <unordered_map>

#include "base/sandbox/child.h"
#include "base/sandbox/diverter.h"

namespace torchrepro::sandbox {
namespace {

constexpr long kTraceOptions = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL |
                               PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
                               PTRACE_O_TRACEEXEC;
constexpr int kCallHasReturned = SIGTRAP | 0x80;
constexpr size_t kPathMemoryBytes = 2 * PATH_MAX;

// The supervision ends when this process does, so a signal handler only has to kill this process.
volatile sig_atomic_t first_supervised_process = 0;

void kill_first_supervised_process(int /*signal*/) {
  if (first_supervised_process > 0) ::kill(first_supervised_process, SIGKILL);
}

[[noreturn]] void refuse_to_run_unprotected(const char* facility, int error) {
  throw InputError(fmt::format(
      "cannot keep the job from changing your files, and so will not run it: this system refuses "
      "{} ({}). A debugger that follows children, or a security policy, may be the cause",
      facility, std::strerror(error)));
}

// Follows the threads of the job from one stop to the next.
class Tracer {
 public:
  explicit Tracer(const std::optional<Isolation>& isolation) : diverter_(isolation) {}
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  // Kills all traced processes, so that none can write to the scratch folders while those are
  // removed.
  ~Tracer() {
    first_supervised_process = 0;
    for (const auto& [id, thread] : threads_) ::kill(id, SIGKILL);
    int status = 0;
    for (pid_t id = 0; (id = TEMP_FAILURE_RETRY(::waitpid(-1, &status, __WALL))) > 0;) {
      if (WIFSTOPPED(status)) ::kill(id, SIGKILL);  // The process was forked in the meantime.
    }
  }

  void attach(pid_t process) {
    threads_[process];
    if (::ptrace(PTRACE_SEIZE, process, nullptr, kTraceOptions) != 0)
      refuse_to_run_unprotected("ptrace", errno);
  }

  // Handles stops until the process ends, and returns its wait status.
  int run_until_end_of(pid_t process) {
    while (true) {
      int status = 0;
      const auto id = static_cast<pid_t>(
          checked(TEMP_FAILURE_RETRY(::waitpid(-1, &status, __WALL)), "cannot wait for the job"));
      if (!WIFSTOPPED(status)) {
        threads_.erase(id);
        if (id == process) return status;
        continue;
      }
      try {
        resume(id, WSTOPSIG(status), status >> 16);
      } catch (const std::system_error& error) {
        // A thread can be killed while it is stopped. After any other error the thread must not
        // continue, because its call may be only partly diverted.
        if (error.code() != std::errc::no_such_process) ::kill(id, SIGKILL);
      }
    }
  }

 private:
  struct Thread {
    // The address of a buffer for replacement paths, in the thread's process. The thread's stack
    // cannot be used, because a goroutine's stack may have no room left.
    uint64_t path_memory = 0;
    // The call as the thread made it. It is set while the kernel runs the changed call.
    std::optional<SystemCall> original;
    std::function<int64_t(int64_t)> afterwards;
    bool is_mapping_memory = false;
  };

  void resume(pid_t id, int signal, int event) {
    Thread& thread = threads_[id];
    long delivered = 0;
    if (event == PTRACE_EVENT_SECCOMP) {
      begin_call(id, thread);
    } else if (signal == kCallHasReturned) {
      end_call(id, thread);
    } else if (event == PTRACE_EVENT_EXEC) {
      // A thread that calls exec takes the id of its process.
      unsigned long former = id;
      ::ptrace(PTRACE_GETEVENTMSG, id, nullptr, &former);
      if (std::cmp_not_equal(former, id)) threads_.erase(static_cast<pid_t>(former));
      thread = {};
    } else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
      ::ptrace(PTRACE_LISTEN, id, nullptr, nullptr);  // The thread stays stopped until SIGCONT.
      return;
    } else if (event == 0) {
      delivered = signal;
    }
    ::ptrace(thread.original ? PTRACE_SYSCALL : PTRACE_CONT, id, nullptr, delivered);
  }

  void begin_call(pid_t id, Thread& thread) {
    SystemCall call(id);
    Diversion diversion = diverter_.decide(call);
    if (diversion.result) {
      call.skip(*diversion.result);
      return call.apply();
    }
    if (diversion.paths.empty() && diversion.numbers.empty() && !diversion.afterwards) return;
    thread.original = call;
    thread.is_mapping_memory = !diversion.paths.empty() && thread.path_memory == 0;
    if (thread.is_mapping_memory) {
      diversion = {.other_call = SYS_mmap,
                   .numbers = {{0, 0},
                               {1, kPathMemoryBytes},
                               {2, PROT_READ | PROT_WRITE},
                               {3, MAP_PRIVATE | MAP_ANONYMOUS},
                               {4, -1},
                               {5, 0}}};
    }
    if (diversion.other_call) call.set_number(*diversion.other_call);
    for (const auto& [index, value] : diversion.numbers) call.set_argument(index, value);
    uint64_t address = thread.path_memory;
    for (const auto& [index, bytes] : diversion.paths) {
      // Truncation is safe, because the kernel rejects a path of PATH_MAX bytes anyway.
      call.write(address, std::string_view(bytes).substr(0, PATH_MAX));
      call.set_argument(index, std::exchange(address, address + PATH_MAX));
    }
    thread.afterwards = std::move(diversion.afterwards);
    call.apply();
  }

  // Restores the original arguments, because compiled code expects a system call to preserve their
  // registers.
  static void end_call(pid_t id, Thread& thread) {
    if (!thread.original) return;
    SystemCall call = *std::exchange(thread.original, std::nullopt);
    const int64_t result = SystemCall(id).result();
    if (thread.is_mapping_memory && result > 0) {
      thread.path_memory = result;
      call.repeat();
    } else {
      call.set_result(thread.afterwards ? thread.afterwards(result) : result);
    }
    call.apply();
  }

  Diverter diverter_;
  std::unordered_map<pid_t, Thread> threads_;
};

[[noreturn]] void be_supervised(const std::function<void()>& work, bool is_isolated,
                                int& filter_error) {
  // Core files are disabled, because the kernel writes them without a system call to divert.
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  try {
    supervised_calls_filter(is_isolated).load();
  } catch (const InputError&) {
    filter_error = errno != 0 ? errno : EINVAL;
    ::_exit(1);
  }
  try {
    if (!is_isolated) reopen_inherited_files();
    work();
  } catch (const std::exception&) {
    ::_exit(1);
  }
  ::_exit(0);
}

}  // namespace

SupervisedEnd supervise(const std::function<void()>& work,
                        const std::optional<Isolation>& isolation) {
  sigset_t blocked;
  sigset_t mask_before;
  ::sigfillset(&blocked);
  ::sigprocmask(SIG_SETMASK, &blocked, &mask_before);
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::signal(SIGCHLD, SIG_DFL);

  const Shared<int> filter_error;
  Tracer tracer(isolation);
  std::array<int, 2> ends{};
  checked(::pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
  Descriptor awaited(ends[0]);
  Descriptor go_ahead(ends[1]);
  const auto child = static_cast<pid_t>(checked(::fork(), "cannot start a process"));
  char word = 0;
  if (child == 0) {
    go_ahead = Descriptor();
    if (::read(awaited.get(), &word, 1) != 1) ::_exit(1);
    awaited = Descriptor();
    ::sigprocmask(SIG_SETMASK, &mask_before, nullptr);
    be_supervised(work, isolation.has_value(), *filter_error);
  }
  tracer.attach(child);
  // The supervisor leaves the job's process group, so that it survives to clean up if the group is
  // killed.
  ::setpgid(0, 0);
  first_supervised_process = child;
  std::signal(SIGTERM, kill_first_supervised_process);
  ::sigdelset(&blocked, SIGTERM);
  ::sigprocmask(SIG_SETMASK, &blocked, nullptr);
  checked(::write(go_ahead.get(), &word, 1), "cannot start the job");
  try {
    const int wait_status = tracer.run_until_end_of(child);
    if (*filter_error != 0) refuse_to_run_unprotected("a seccomp filter", *filter_error);
    return {wait_status};
  } catch (const CannotDivert& reason) {
    return {.stop_reason = reason.what()};
  }
}

}  // namespace torchrepro::sandbox
