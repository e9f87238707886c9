#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands.h"
#include "cli/harvest_report.h"

namespace torchrepro::cli {

// The harvester of a recorder::Block, whose socket is its stdin. If the recorded process is still
// alive, this writes to stdout the capture's path, a zero byte, and the report.
int harvest_command(const std::string& folder) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  harvest::Harvester harvester(
      folder, "", {[](const std::string& /*reason*/) {}, tell_survived, tell_step, find_fault});
  const bool waits = harvester.serve_only({Descriptor(::dup(STDIN_FILENO)), ::getppid()});
  const auto harvest = harvester.finish(W_EXITCODE(1, 0));
  const auto text = describe_harvest(harvest, /*job_failed=*/false);
  if (waits) {
    const auto& written = harvest.captures.empty() ? harvest.steps : harvest.captures;
    fmt::print("{}{}{}", written.empty() ? "" : written.back().string(), '\0', text);
  } else {
    std::fputs(text.c_str(), stderr);
  }
  return kDone;
}

}  // namespace torchrepro::cli
