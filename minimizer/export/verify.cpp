#include "minimizer/export/verify.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <sstream>

#include "base/signals.h"
#include "base/text.h"
#include "sandbox/confine.h"

namespace torchrepro::minimizer {
namespace {

constexpr double kPatience = 300;

// Importing a newer torch calls find_library, which opens /dev/null and a temporary file for
// writing. The filter refuses both, so it is made to find nothing, as on a machine with no
// ldconfig.
constexpr const char* kRunStdin = R"(import ctypes.util, sys
if sys.argv[1] == "cpu":
    ctypes.util.find_library = lambda name: None
exec(sys.stdin.read(), {"__name__": "__main__"}))";

// Runs the script from standard input, and writes how it ended and what it printed to `answer`.
void run_python(const std::string& python, const std::string& script, int answer,
                sandbox::Freedom freedom, int64_t memory) {
  const Descriptor input(::memfd_create("repro.py", MFD_CLOEXEC));
  write_fully(input.get(), std::as_bytes(std::span(script)));
  ::lseek(input.get(), 0, SEEK_SET);
  ::dup2(input.get(), STDIN_FILENO);
  ::dup2(answer, STDERR_FILENO);
  sandbox::confine(freedom, memory);
  // -P keeps the current folder, which a stranger's files may be in, off the import path.
  const char* where = freedom == sandbox::Freedom::kScript ? "cpu" : "device";
  const std::array<const char*, 6> arguments = {python.c_str(), "-P",  "-c",
                                                kRunStdin,      where, nullptr};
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
  const std::string printed = sandbox::read_answer(*answer);
  if (printed.empty()) return "it ran without an error";

  const auto& wanted = minimized.failure.message;
  const bool crashes = minimized.failure.may_crash;
  std::istringstream lines(printed);
  std::string last;
  for (std::string line; std::getline(lines, line);) {
    const size_t after_type = line.find(": ");
    if (after_type != std::string::npos &&
        same_but_for_numbers(line.substr(after_type + 2), wanted))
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
  const auto freedom =
      minimized_.device_type == "cpu" ? sandbox::Freedom::kScript : sandbox::Freedom::kDevice;
  run_.emplace([&](int answer) { run_python(python_, script_, answer, freedom, memory_); },
               /*quiet=*/true);
}

CheckedScript ScriptCheck::finish() {
  CheckedScript script{script_, doubt_about(run_->wait(kPatience), minimized_)};
  if (script.doubt.empty() || python_script(minimized_, Spelling::kExact) == script_) return script;
  start(Spelling::kExact);
  return {script_, doubt_about(run_->wait(kPatience), minimized_)};
}

}  // namespace torchrepro::minimizer
