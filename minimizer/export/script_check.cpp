#include "minimizer/export/script_check.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <sstream>

#include "base/signals.h"
#include "base/text.h"
#include "formats/python_error_text.h"
#include "minimizer/scrub.h"
#include "sandbox/confine.h"

namespace torchrepro::minimizer {
namespace {

constexpr double kTimeout = 300;

// torch imports whatever optional packages it finds, and those may open files for writing or start
// programs. They are the user's own, so the filter is loaded after them, and before the script is
// read. Its arguments are the filter's descriptor, the number of the system call `seccomp`, and
// whether the script asks for deterministic algorithms.
constexpr const char* kRunStdin = R"(import ctypes, os, struct, sys, torch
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

// Runs the script from standard input, and writes how it ended and what it printed to `answer`.
void run_python(const std::string& python, const std::string& script, int answer,
                const Minimized& minimized, int64_t memory) {
  const bool on_cpu = minimized.device_type == "cpu";
  const bool deterministic = std::ranges::any_of(
      minimized.capture.ops, [](const Op& op) { return (op.settings & kDeterministic) != 0; });
  const Descriptor input(::memfd_create("repro.py", MFD_CLOEXEC));
  write_fully(input.get(), std::as_bytes(std::span(script)));
  ::lseek(input.get(), 0, SEEK_SET);
  ::dup2(input.get(), STDIN_FILENO);
  ::dup2(answer, STDERR_FILENO);
  sandbox::confine(sandbox::Rights::kAnyCall, memory);
  const Descriptor filter = on_cpu ? sandbox::export_arithmetic_filter() : Descriptor();
  const auto descriptor = std::to_string(filter.get());
  const auto call = std::to_string(SYS_seccomp);
  // -P keeps the current folder, which a stranger's files may be in, off the import path.
  const std::array<const char*, 8> arguments = {python.c_str(),
                                                "-P",
                                                "-c",
                                                kRunStdin,
                                                descriptor.c_str(),
                                                call.c_str(),
                                                deterministic ? "1" : "0",
                                                nullptr};
  pid_t child = 0;
  int status = 0;
  if (const int error = ::posix_spawnp(&child, python.c_str(), nullptr, nullptr,
                                       const_cast<char* const*>(arguments.data()), environ)) {
    ::dprintf(answer, "cannot start %s: %s\n", python.c_str(), std::strerror(error));
  } else if (TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)) == child && WIFSIGNALED(status)) {
    ::dprintf(answer, "\ncrashed with %s\n", signal_name(WTERMSIG(status)).c_str());
  } else if (status == 0) {
    std::ignore = ::ftruncate(answer, 0);
  }
}

// Empty if the script fails as it should.
std::string doubt_about(const sandbox::ChildResult& ended, const Minimized& minimized) {
  const auto* answer = std::get_if<Descriptor>(&ended);
  if (answer == nullptr) return "it was stopped before it ended";
  const std::string printed = read_whole(answer->get());
  if (printed.empty()) return "it ran without an error";

  const auto wanted = with_python_type_names(minimized.failure.message);
  const bool crashes = minimized.failure.may_crash;
  std::istringstream lines(printed);
  std::string last;
  for (std::string line; std::getline(lines, line);) {
    const size_t after_type = line.find(": ");
    if (after_type != std::string::npos &&
        same_but_for_numbers(with_python_type_names(without_paths(line.substr(after_type + 2))),
                             wanted))
      return "";
    if (crashes && line.starts_with("crashed with")) return "";
    // Without blocking, a device's fault comes out of whichever call meets it.
    if (is_error_of_kind(wanted, ErrorKind::kDeviceFault) &&
        is_error_of_kind(line, ErrorKind::kDeviceFault))
      return "";
    if (!line.empty()) last = line;
  }
  return "it ended with: " + printable(last);
}

}  // namespace

ScriptCheck::ScriptCheck(const Minimized& minimized, std::string python, int64_t memory)
    : minimized_(minimized), python_(std::move(python)), memory_(memory) {
  start(Spelling::kUsual);
}

void ScriptCheck::start(Spelling spelling) {
  script_ = python_script(minimized_, spelling);
  run_.emplace([&](int answer) { run_python(python_, script_, answer, minimized_, memory_); },
               /*quiet=*/true);
}

CheckedScript ScriptCheck::finish() {
  CheckedScript script{script_, doubt_about(run_->wait(kTimeout), minimized_)};
  if (script.doubt.empty() || python_script(minimized_, Spelling::kExact) == script_) return script;
  start(Spelling::kExact);
  return {script_, doubt_about(run_->wait(kTimeout), minimized_)};
}

}  // namespace torchrepro::minimizer
