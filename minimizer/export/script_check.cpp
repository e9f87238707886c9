#include "minimizer/export/script_check.h"

#include <sstream>

#include "base/text.h"
#include "formats/python_error_text.h"
#include "replayer/python_runner/local_folders.h"

namespace torchrepro::minimizer {
namespace {

using python_runner::Spelling;

constexpr double kTimeoutSeconds = 300;

// Says how the script's output differs from the expected failure. Returns "" if it does not.
std::string why_unconfirmed(const std::optional<std::string>& printed, const Minimized& minimized) {
  if (!printed) return "it was stopped before it ended";
  if (printed->empty()) return "it ran without an error";

  const auto wanted = with_python_type_names(minimized.failure.message);
  const bool crashes = minimized.failure.may_crash;
  std::istringstream lines(*printed);
  std::string last;
  for (std::string line; std::getline(lines, line);) {
    const size_t after_type = line.find(": ");
    if (after_type != std::string::npos &&
        same_but_for_numbers(with_python_type_names(
                                 python_runner::without_local_folders(line.substr(after_type + 2))),
                             wanted))
      return "";
    if (crashes && line.starts_with("crashed with")) return "";
    // Launches are asynchronous, so any later call may report a device fault, in its own words.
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
  script_ = python_runner::python_script(minimized_, spelling);
  run_.emplace(python_, script_, minimized_, memory_);
}

CheckedScript ScriptCheck::finish() {
  CheckedScript script{script_, why_unconfirmed(run_->wait(kTimeoutSeconds), minimized_)};
  if (script.unconfirmed_reason.empty() ||
      python_runner::python_script(minimized_, Spelling::kExact) == script_)
    return script;
  start(Spelling::kExact);
  return {script_, why_unconfirmed(run_->wait(kTimeoutSeconds), minimized_)};
}

}  // namespace torchrepro::minimizer
