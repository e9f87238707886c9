#include "replayer/python_runner/python_process.h"

#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "base/sandbox/confine.h"
#include "base/signals.h"

namespace torchrepro::python_runner {
namespace {

// The program that Python starts with. It loads the seccomp filter, and then runs the script from
// stdin. Its arguments are the filter's descriptor, the number of the `seccomp` system call, and
// whether the script asks for deterministic algorithms.
//
// It first takes the current folder off the import path, because that folder may hold untrusted
// files. It imports torch before it loads the filter, because torch imports optional packages that
// may write files or start programs. The user installed those packages, so they are trusted.
constexpr const char* kRunStdin = R"(import sys
sys.path[:] = filter(None, sys.path)
import ctypes, os, struct, torch
descriptor, call, deterministic = map(int, sys.argv[1:])
if deterministic:
    torch.use_deterministic_algorithms(False)  # It imports more.
if descriptor >= 0:
    code = os.pread(descriptor, 1 << 16, 0)
    program = struct.pack("HP", len(code) // 8, ctypes.cast(code, ctypes.c_void_p).value)
    set_filter = on_every_thread = ctypes.c_long(1)
    if ctypes.CDLL(None).syscall(ctypes.c_long(call), set_filter, on_every_thread, program) != 0:
        sys.exit("the script cannot be confined, and so was not run")
exec(sys.stdin.read(), {"__name__": "__main__"}))";

// Runs in the forked child. It starts Python, waits for it, and leaves Python's output in `output`.
void run_python(const std::string& python, const std::string& script, int output,
                const ScriptCase& script_case, int64_t memory) {
  // The filter would break a GPU's driver and the compiler, which both open files and sockets.
  const bool is_filtered = script_case.device_type == "cpu" && !script_case.compiled;
  const bool deterministic = std::ranges::any_of(
      script_case.capture.ops, [](const Op& op) { return (op.settings & kDeterministic) != 0; });
  const Descriptor input = memory_file("repro.py");
  write_fully(input.get(), std::as_bytes(std::span(script)));
  ::lseek(input.get(), 0, SEEK_SET);
  ::dup2(input.get(), STDIN_FILENO);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(output, STDERR_FILENO);
  sandbox::confine(sandbox::Rights::kAnyCall, memory);
  const Descriptor filter = is_filtered ? sandbox::export_arithmetic_filter() : Descriptor();
  const auto descriptor = std::to_string(filter.get());
  const auto call = std::to_string(SYS_seccomp);
  const std::array<const char*, 7> arguments = {
      python.c_str(), "-c", kRunStdin, descriptor.c_str(), call.c_str(), deterministic ? "1" : "0",
      nullptr};
  pid_t child = 0;
  int status = 0;
  if (const int error = ::posix_spawnp(&child, python.c_str(), nullptr, nullptr,
                                       const_cast<char* const*>(arguments.data()), environ)) {
    ::dprintf(output, "cannot start %s: %s\n", python.c_str(), std::strerror(error));
  } else if (TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)) == child && WIFSIGNALED(status)) {
    ::dprintf(output, "\ncrashed with %s\n", signal_name(WTERMSIG(status)).c_str());
  } else if (status == 0) {
    std::ignore = ::ftruncate(output, 0);
  }
}

}  // namespace

PythonProcess::PythonProcess(const std::string& python, const std::string& script,
                             const ScriptCase& script_case, int64_t memory)
    : child_([&](int output) { run_python(python, script, output, script_case, memory); },
             /*quiet=*/true) {}

std::optional<std::string> PythonProcess::wait(double timeout) {
  const auto ended = child_.wait(timeout);
  const auto* output = std::get_if<Descriptor>(&ended);
  if (output == nullptr) return std::nullopt;
  return read_whole(output->get());
}

}  // namespace torchrepro::python_runner
