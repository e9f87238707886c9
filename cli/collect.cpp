#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "cli/collection_report.h"
#include "cli/commands.h"

namespace torchrepro::cli {

// The collector of a recorder::Block, whose socket is its stdin. If the recorded process is still
// alive, this writes to stdout the capture's path, a zero byte, and the report.
int collect_command(const std::string& folder) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  collector::Collector collector(folder, "",
                                 {[](const std::string& /*reason*/) {}, report_survived,
                                  report_saved_step, find_batch_defect});
  const bool waits = collector.serve_only({Descriptor(::dup(STDIN_FILENO)), ::getppid()});
  const auto collection = collector.finish(W_EXITCODE(1, 0));
  const auto text = describe_collection(collection, /*job_failed=*/false);
  if (waits) {
    const auto& written = collection.captures.empty() ? collection.steps : collection.captures;
    fmt::print("{}{}{}", written.empty() ? "" : written.back().string(), '\0', text);
  } else {
    std::fputs(text.c_str(), stderr);
  }
  return kDone;
}

}  // namespace torchrepro::cli
