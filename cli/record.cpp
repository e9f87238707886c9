#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands.h"
#include "cli/job.h"
#include "cli/output.h"
#include "formats/error.h"
#include "formats/reader.h"
#include "formats/text.h"
#include "recorder/harvest/harvester.h"

namespace torchrepro::cli {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLeastMemory = 1 << 20;

void say(const std::string& text) { std::fprintf(stderr, "torchrepro: %s\n", text.c_str()); }

int64_t memory_for(const RecordFlags& flags) {
  if (flags.memory.empty()) {
    return flags.full ? ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE) : int64_t{1} << 30;
  }
  const int64_t memory = parse_size(flags.memory);
  if (memory < kLeastMemory) {
    throw InputError(fmt::format("--memory {} is {}, and the least is 1M. Is the unit missing?",
                                 printable(flags.memory), format_size(memory)));
  }
  return memory;
}

// Says so now, not after hours. Creates nothing, since a healthy run leaves nothing.
void warn_if_unwritable(const fs::path& folder) {
  std::error_code ignored;
  fs::path existing = fs::absolute(folder, ignored);
  while (!fs::exists(existing, ignored) && existing.has_relative_path())
    existing = existing.parent_path();
  try {
    const PendingFile probe(existing);
    write_fully(probe.descriptor(), std::as_bytes(std::span("probe")));
  } catch (const std::system_error& error) {
    say(
        fmt::format("warning: no capture can be written to {}: {}. The job runs anyway; choose "
                    "another folder with -o.",
                    printable(folder.string()), error.code().message()));
  }
}

std::map<std::string, std::string> variables_for(const RecordFlags& flags,
                                                 const std::string& socket) {
  std::map<std::string, std::string> variables = {
      {handover::kSocketVariable, socket},
      {handover::kMemoryVariable, std::to_string(memory_for(flags))}};
  if (flags.full) variables[handover::kFullVariable] = "1";
  if (const char* home = std::getenv("TORCHREPRO_HOME")) {
    const char* path = std::getenv("PYTHONPATH");
    variables["PYTHONPATH"] =
        fmt::format("{}/_boot{}{}", home, path != nullptr && *path != '\0' ? ":" : "",
                    path != nullptr ? path : "");
  }
  return variables;
}

void explain_capture(const fs::path& path) {
  const auto name = shell_word(path.string());
  const Capture capture = read_capture(path);
  const Diagnosis diagnosis = diagnose_quickly(capture);
  std::fputc('\n', stderr);
  print(stderr, explain_job(capture, diagnosis));
  const auto size = format_size(static_cast<int64_t>(fs::file_size(path)));
  const Explanation::Line next = diagnosis.replay.failure() != nullptr
                                     ? Explanation::Line{"Share", "torchrepro minimize " + name}
                                     : Explanation::Line{"Replay", "torchrepro replay " + name};
  fmt::print(
      stderr, "\n{}",
      format_lines(
          {{"Capture", fmt::format("{} ({}; holds your weights and batch)", name, size)}, next}));
}

void report(const harvest::Harvest& harvest, bool job_failed) {
  for (const auto& path : harvest.captures) {
    try {
      explain_capture(path);
    } catch (const std::exception& error) {
      say(fmt::format("wrote {}, but cannot explain it: {}", printable(path.string()),
                      printable(first_line(error.what()))));
    }
  }
  for (const auto& loss : harvest.losses) say("warning: " + printable(loss));
  if (harvest.recorded_processes == 0 && harvest.excuses.empty()) {
    say("nothing was recorded: no Python process of the command imported torch. "
        "One that runs in a container, on another machine, as another user, or without our "
        "environment variables is not seen.");
  } else if (job_failed && harvest.captures.empty() && harvest.losses.empty() &&
             harvest.recorded_processes > 0) {
    say(harvest.failed_before_any_op > 0 ? "no capture: the command failed before it ran an op."
                                         : "no capture: no process that ran ops failed.");
  }
}

}  // namespace

int record_command(const RecordFlags& flags) {
  harvest::Harvester harvester(flags.folder, [](const std::string& excuse) {
    say("warning: not recording: " + printable(excuse));
  });
  const auto variables = variables_for(flags, harvester.socket_name());
  warn_if_unwritable(flags.folder);
  std::optional<Job> job;
  try {
    job.emplace(flags.command, variables);
  } catch (const std::system_error& error) {
    say(printable(error.what()));
    return error.code() == std::errc::no_such_file_or_directory ? 127 : 126;  // As a shell does.
  }
  bool interrupted = false;
  while (!job->wait_status()) {
    harvester.serve_until(job->signals());
    if (job->handle_signal() == SIGINT) {
      interrupted = true;
      harvester.note_interrupt();
    }
  }
  const int status = job->wait_status().value_or(0);
  const int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  const auto harvest = harvester.finish(job->pid(), status);
  job.reset();
  report(harvest, code != 0 && code != 128 + SIGINT && !interrupted);
  return code;
}

}  // namespace torchrepro::cli
