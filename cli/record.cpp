#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/text.h"
#include "cli/collection_report.h"
#include "cli/commands.h"
#include "cli/job.h"
#include "cli/start_error.h"
#include "formats/file/reader.h"
#include "recorder/collector/collector.h"
#include "replayer/analysis/ranks.h"

namespace torchrepro::cli {
namespace {

namespace fs = std::filesystem;

void say(const std::string& text) { std::fprintf(stderr, "torchrepro: %s\n", text.c_str()); }

// Warns at the start, since the job may run for hours before a capture is written. It does not
// create the folder, since a run that succeeds must leave no files.
void warn_if_unwritable(const fs::path& folder) {
  try {
    const PendingFile probe(collector::closest_existing(folder));
    write_fully(probe.descriptor(), std::as_bytes(std::span("probe")));
  } catch (const std::system_error& error) {
    say(
        fmt::format("warning: no capture can be written to {}: {}. The job runs anyway, and a "
                    "capture would go to a temporary folder. Choose another with -o.",
                    printable(folder.string()), error.code().message()));
  }
}

std::map<std::string, std::string> variables_for(const RecordFlags& flags,
                                                 const std::string& socket) {
  auto variables = variables_to_reach(socket);
  variables[protocol::kMemoryVariable] = std::to_string(parse_memory(flags.memory));
  if (flags.full) variables[protocol::kFullVariable] = "1";
  if (flags.nan) variables[protocol::kNanVariable] = "1";
  if (flags.at_step) variables[protocol::kAtStepVariable] = std::to_string(*flags.at_step);
  if (flags.eager) variables[protocol::kEagerVariable] = "1";
  return variables;
}

std::string quoted(const std::vector<std::string>& command) {
  std::string text;
  for (const auto& word : command) text += (text.empty() ? "" : " ") + shell_quote(word);
  return text;
}

// Each recorded process takes two descriptors here. The job keeps the limit that it started with.
void allow_more_descriptors() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

bool captures_show_hang(const std::vector<fs::path>& paths) {
  std::vector<NamedCapture> captures;
  captures.reserve(paths.size());
  for (const auto& path : paths) captures.push_back({path, read_capture(path)});
  return shows_hang(captures);
}

void report(const collector::Collection& collection, bool job_failed) {
  std::fputs(describe_collection(collection, job_failed).c_str(), stderr);
  if (collection.recorded_processes == 0 && collection.refusals.empty()) {
    say("nothing was recorded: no Python process of the command imported torch. "
        "One that runs in a container, on another machine, as another user, or without our "
        "environment variables is not seen.");
  } else if (job_failed && collection.captures.empty() && collection.write_errors.empty() &&
             collection.recorded_processes > 0) {
    say(collection.failed_before_any_op > 0 ? "no capture: the command failed before it ran an op."
                                            : "no capture: no process that ran ops failed.");
  }
}

}  // namespace

int record_command(const RecordFlags& flags) {
  const auto warn = [](const std::string& reason) {
    say("warning: not recording: " + printable(reason));
  };
  collector::Collector collector(
      flags.folder, quoted(flags.command),
      {warn, report_survived, report_saved_step, find_batch_defect, captures_show_hang});
  if (flags.memory.empty() && !flags.full) collector.divide_memory();
  const auto variables = variables_for(flags, collector.socket_name());
  warn_if_unwritable(flags.folder);
  std::optional<Job> job;
  try {
    job.emplace(flags.command, variables);
  } catch (const std::system_error& error) {
    say(printable(describe_start_error(flags.command, error.code().value())));
    return error.code() == std::errc::no_such_file_or_directory ? 127 : 126;  // As a shell does.
  }
  allow_more_descriptors();
  for (;;) {
    collector.serve_until(job->pid(), job->events());
    if (job->next_event() == Job::Event::kEnded) break;
    collector.note_stop_signal(job->stop_signal());
  }
  const int status = job->wait_status();
  const int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  const auto collection = collector.finish(status);
  job.reset();
  report(collection, code != 0 && !collection.interrupted);
  if (flags.at_step && collection.steps.empty() && collection.recorded_processes > 0)
    say(fmt::format("step {} was not saved: no process ran it to its end.", *flags.at_step));
  // A shell ends its loop after Ctrl-C only if the command has died of the signal itself.
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
  return code;
}

}  // namespace torchrepro::cli
