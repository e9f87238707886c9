#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "cli/byte_progress.h"
#include "cli/collection_report.h"
#include "cli/commands.h"
#include "cli/rescue_report.h"

namespace torchrepro::cli {
namespace {

// Acts as the collector of one recorder::Block, whose socket is this process's stdin. If the
// recorded process is still alive, stdout gets the capture's path, a zero byte and the report.
// Otherwise the report goes to stderr.
int run_collect(const std::string& folder, const std::string& rescue) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  ByteProgress progress;
  collector::Collector collector(folder, "",
                                 {[](const std::string& /*reason*/) {}, report_survived,
                                  report_saved_step, analyses_beside_job(), &progress});
  trust_kernels_of_job();
  collector::allow_more_descriptors();
  // Ctrl-C does not reach this process, which has a session of its own.
  collector.enable_rescues(collector::parse_rescue_mode(rescue),
                           {[] { return 0; }, report_rescues});
  const bool process_waits = collector.serve_only({Descriptor(::dup(STDIN_FILENO)), ::getppid()});
  const auto collection = collector.finish(W_EXITCODE(1, 0));
  const auto text = describe_collection(collection, /*job_failed=*/false);
  if (process_waits) {
    const auto& written = collection.captures.empty() ? collection.steps : collection.captures;
    fmt::print("{}{}{}", written.empty() ? "" : written.back().string(), '\0', text);
  } else {
    std::fputs(text.c_str(), stderr);
  }
  return kDone;
}

}  // namespace

// The Python package and the C++ library run this command, so the help does not list it.
Command define_collect(CLI::App& parser) {
  const auto folder = std::make_shared<std::string>();
  parser.group("")->add_option("folder", *folder)->required();
  const auto rescue = std::make_shared<std::string>("auto");
  parser.add_option("--rescue", *rescue);
  return {[folder, rescue] { return run_collect(*folder, *rescue); }};
}

}  // namespace torchrepro::cli
