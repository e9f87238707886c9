#include "base/sandbox/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <optional>

#include "base/debug_log.h"
#include "base/error.h"

namespace torchrepro::sandbox {
namespace {

constexpr std::string_view kStarting = "cannot start a process for the replay";

std::optional<std::chrono::steady_clock::time_point> deadline_of_children;

enum ExitCode : uint8_t { kSucceeded = 0, kBadInput = 2, kInternalError = 3 };

void replace_result(int result_file, const std::string& text) {
  if (::ftruncate(result_file, 0) == 0)
    std::ignore = ::pwrite(result_file, text.data(), text.size(), 0);
}

[[noreturn]] void be_child(const std::function<void(int)>& work, int result_file, bool quiet) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  std::signal(SIGINT, SIG_DFL);
  if (quiet && !is_debugging()) ::dup2(::open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);  // Keeps a kernel's printf out of the command's JSON.
  ExitCode code = kSucceeded;
  try {
    work(result_file);
  } catch (const InputError& error) {
    replace_result(result_file, error.what());
    code = kBadInput;
  } catch (const std::exception& error) {
    replace_result(result_file, error.what());
    code = kInternalError;
  }
  // Destructors are skipped, because they may throw after a device fault.
  ::_exit(code);
}

// A library may call exit() itself. The result file then holds no error text, and may hold a
// partial result.
[[noreturn]] void throw_error_of_child(int exit_code, const Descriptor& result_file) {
  const bool is_our_code = exit_code == kBadInput || exit_code == kInternalError;
  const std::string text = is_our_code ? read_whole(result_file.get()) : "";
  if (text.empty()) {
    throw std::runtime_error("a child process exited with code " + std::to_string(exit_code) +
                             " and gave no reason. TORCHREPRO_DEBUG=1 shows its output.");
  }
  if (exit_code == kBadInput) throw InputError(text);
  throw std::runtime_error(text);
}

}  // namespace

Child::Child(const std::function<void(int result_file)>& work, bool quiet)
    : result_file_(memory_file("torchrepro-result")) {
  std::array<int, 2> ends{};
  checked(::pipe2(ends.data(), O_CLOEXEC), kStarting);
  ended_ = Descriptor(ends[0]);
  const Descriptor held_by_child(ends[1]);
  std::fflush(nullptr);
  pid_ = static_cast<pid_t>(checked(::fork(), kStarting));
  if (pid_ == 0) be_child(work, result_file_.get(), quiet);
}

Deadline::Deadline(std::chrono::steady_clock::time_point time) { deadline_of_children = time; }

Deadline::~Deadline() { deadline_of_children.reset(); }

Child::~Child() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(::waitpid(pid_, nullptr, 0));
}

ChildResult Child::wait(double timeout) {
  if (deadline_of_children) {
    const std::chrono::duration<double> left =
        *deadline_of_children - std::chrono::steady_clock::now();
    timeout = std::min(timeout, left.count());
  }
  pollfd watch{ended_.get(), POLLIN, 0};
  if (::poll(&watch, 1, static_cast<int>(std::clamp(timeout * 1e3, 0.0, 2e9))) <= 0)
    return TimedOut{};
  int status = 0;
  const pid_t child = std::exchange(pid_, 0);
  // The child may have closed the pipe and kept running. A child that is already exiting keeps its
  // exit status despite the signal.
  ::kill(child, SIGKILL);
  checked(TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)), kStarting);
  if (WIFSIGNALED(status)) return Crashed{WTERMSIG(status)};
  if (WEXITSTATUS(status) != kSucceeded) throw_error_of_child(WEXITSTATUS(status), result_file_);
  ::lseek(result_file_.get(), 0, SEEK_SET);
  return std::move(result_file_);
}

void* map_shared(size_t size) {
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return memory;
}

void unmap_shared(void* memory, size_t size) { ::munmap(memory, size); }

}  // namespace torchrepro::sandbox
