#include "cli/record.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/text.h"
#include "cli/byte_progress.h"
#include "cli/collection_report.h"
#include "cli/commands.h"
#include "cli/job.h"
#include "cli/rescue_report.h"
#include "cli/start_error.h"
#include "cli/usage.h"
#include "formats/file/reader.h"
#include "recorder/collector/collector.h"
#include "replayer/analysis/ranks.h"
#include "replayer/report/record_output.h"

namespace torchrepro::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRecordNotes = R"(The command goes after --:
  torchrepro record -- python train.py --epochs 10

Exits as the command did. A healthy run leaves no file. A capture holds weights and data: keep it
private, and share what `torchrepro minimize` makes of it.)";

void print_to_stderr(const std::string& text) { std::fputs(text.c_str(), stderr); }

// Warns at the start, since the job may run for hours before a capture is written. It does not
// create the folder, since a run that succeeds must leave no files.
void warn_if_unwritable(const fs::path& folder) {
  try {
    const PendingFile test_file(collector::closest_existing(folder));
    write_fully(test_file.descriptor(), std::as_bytes(std::span("test")));
  } catch (const std::system_error& error) {
    print_to_stderr(describe_unwritable_folder(folder.string(), error.code()));
  }
}

std::map<std::string, std::string> variables_for(const RecordFlags& flags,
                                                 const std::string& socket) {
  auto variables = variables_to_reach(socket);
  variables[protocol::kMemoryVariable] = std::to_string(parse_memory(flags.memory));
  if (flags.full) variables[protocol::kFullVariable] = "1";
  if (flags.nan) variables[protocol::kNanVariable] = "1";
  if (flags.at_step) variables[protocol::kAtStepVariable] = std::to_string(*flags.at_step);
  if (flags.stall != 0) variables[protocol::kStallVariable] = "1";
  if (flags.eager) variables[protocol::kEagerVariable] = "1";
  return variables;
}

std::string quote_command(const std::vector<std::string>& command) {
  std::string text;
  for (const auto& word : command) text += (text.empty() ? "" : " ") + shell_quote(word);
  return text;
}

bool captures_show_hang(const std::vector<fs::path>& paths) {
  std::vector<NamedCapture> captures;
  captures.reserve(paths.size());
  for (const auto& path : paths) captures.push_back({path, read_capture(path)});
  return shows_hang(captures);
}

void report_collection(const collector::Collection& collection, bool job_failed) {
  print_to_stderr(describe_collection(collection, job_failed));
  if (collection.recorded_processes == 0 && collection.not_recorded_reasons.empty()) {
    print_to_stderr(describe_no_capture(NoCaptureReason::kTorchNotImported));
  } else if (job_failed && collection.captures.empty() && collection.write_errors.empty() &&
             collection.recorded_processes > 0) {
    print_to_stderr(describe_no_capture(collection.failed_before_any_op > 0
                                            ? NoCaptureReason::kFailedBeforeAnyOp
                                            : NoCaptureReason::kNoProcessFailed));
  }
}

}  // namespace

int run_record(const RecordFlags& flags) {
  const auto warn = [](const std::string& reason) {
    print_to_stderr(describe_not_recording(reason));
  };
  ByteProgress progress;
  collector::Collector collector(flags.folder, quote_command(flags.command),
                                 {warn, report_survived, report_saved_step, analyses_beside_job(),
                                  &progress, captures_show_hang});
  trust_kernels_of_job();
  if (flags.memory.empty() && !flags.full) collector.divide_memory();
  if (flags.stall != 0)
    collector.watch_for_stalls(flags.stall ? std::optional(*flags.stall * collector::kSecond)
                                           : std::nullopt);
  const auto variables = variables_for(flags, collector.socket_name());
  const auto rescue_mode = collector::parse_rescue_mode(flags.rescue);
  warn_if_unwritable(flags.folder);
  std::optional<Job> job;
  try {
    job.emplace(flags.command, variables);
  } catch (const std::system_error& error) {
    print_to_stderr(fmt::format(
        "torchrepro: {}\n", printable(describe_start_error(flags.command, error.code().value()))));
    // A shell exits with the same codes.
    return error.code() == std::errc::no_such_file_or_directory ? 127 : 126;
  }
  collector::allow_more_descriptors();  // The job has started, and so keeps its original limit.
  collector.enable_rescues(rescue_mode, {[&] { return job->interrupts(); }, report_rescues});
  for (;;) {
    collector.serve_until(job->pid(), job->events());
    if (job->next_event() == Job::Event::kEnded) break;
    collector.note_stop_signal(job->stop_signal());
  }
  const int status = job->wait_status();
  const int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  const auto collection = collector.finish(status);
  job.reset();
  report_collection(collection, code != 0 && !collection.interrupted);
  if (flags.at_step && collection.steps.empty() && collection.recorded_processes > 0)
    print_to_stderr(describe_unsaved_step(*flags.at_step));
  // After Ctrl-C, a shell leaves its loop only if the command that it ran died of SIGINT.
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
  return code;
}

Command define_record(CLI::App& parser) {
  const auto flags = std::make_shared<RecordFlags>();
  parser.description("Run a command, and write a capture if it fails")->footer(kRecordNotes);
  parser.prefix_command();
  parser.add_option("-o,--output", flags->folder, "Where captures go (default: torchrepro-out)")
      ->type_name("DIR");
  parser
      .add_option("--memory", flags->memory,
                  "The most host memory to use in each process (default: 1G at most)")
      ->type_name("SIZE");
  parser
      .add_option("--rescue", flags->rescue,
                  "Save a failed job's weights and optimizer: auto (after 5 minutes of training), "
                  "always or never")
      ->type_name("WHEN");
  parser
      .add_option("--stall", flags->stall,
                  "Say where each thread is after this long without an op, or never for 0 "
                  "(default: 600, or 20 times the longest pause)")
      ->type_name("SECONDS")
      ->transform(decimal_integer(0, INT32_MAX));
  parser.add_flag("--full", flags->full, "Save every input of every step, whatever it costs");
  parser.add_flag("--nan", flags->nan,
                  "Also stop at the first loss, gradient or weight that is not finite");
  parser.add_flag("--eager", flags->eager, "Turn torch.compile off");
  parser
      .add_option("--at-step", flags->at_step,
                  "Save the step after N optimizer steps in full, for `verify`, and continue")
      ->type_name("N")
      ->transform(decimal_integer(0, INT64_MAX));
  return {[flags] { return run_record(*flags); }, &flags->command};
}

}  // namespace torchrepro::cli
