#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/openmp_binding.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/usage.h"

namespace torchrepro::cli {
namespace {

constexpr const char* kAbout =
    R"(Records the step in which a PyTorch job fails, replays it, and shrinks it to a few lines.)";

constexpr const char* kExamples = R"(Example:
  torchrepro record -- python train.py
  torchrepro replay torchrepro-out/train-step41207.repro
  torchrepro minimize torchrepro-out/train-step41207.repro

Run `torchrepro COMMAND --help` for a command's options.)";

constexpr const char* kRecordNotes = R"(The command goes after --:
  torchrepro record -- python train.py --epochs 10

Exits as the command did. A healthy run leaves no file. A capture holds weights and data: keep it
private, and share what `torchrepro minimize` makes of it.)";

constexpr const char* kReplayNotes = R"(Exit codes, which suit `git bisect run`:
  0    every op ran and nothing failed
  1    the failure happened
  2    bad usage, or a file that cannot be read
  125  cannot tell: the mode is unavailable, or unsaved values decide it)";

constexpr const char* kMinimizeNotes =
    R"(Writes min.repro, repro.py, repro.cpp and report.md. Ctrl-C keeps the best result so far.
Exits with 1 if the capture has no failure to keep in this mode.)";

constexpr const char* kScanNotes = R"(The command that started the job goes after --:
  torchrepro scan torchrepro-out -- python train.py

The job runs until it has the DataLoader that fed the failure. All of that loader's data is then
checked, without the model, and the job is killed. The job cannot change your files: what it writes
goes to a temporary folder, which is removed. Ctrl-C keeps what has been found.

Exits with 1 if it finds any, 0 if none, and 125 if it cannot tell.)";

constexpr const char* kVerifyNotes =
    R"(Runs each op of a step, and again in float64 on the CPU from the same inputs. To get a step:
  torchrepro record --at-step 100 -- python train.py

Exits with 1 at the first difference that rounding cannot explain, 0 if there is none, and 125 if
it could check nothing. The codes suit `git bisect run`.)";

void before_any_library(int /*argc*/, char** /*argv*/, char** environment) {
  hide_openmp_binding(environment);
}

// The dynamic loader calls this entry before the constructor of libgomp, which libtorch brings in.
[[gnu::used, gnu::section(".preinit_array")]] auto* const preinit_entry = &before_any_library;

// The launcher put libtorch's folder on the search path, and no job or script may see that.
void restore_library_path() {
  if (std::getenv("TORCHREPRO_HOME") == nullptr) return;
  if (const char* old = std::getenv("TORCHREPRO_OLD_LIBRARY_PATH")) {
    ::setenv("LD_LIBRARY_PATH", old, /*replace=*/1);
    ::unsetenv("TORCHREPRO_OLD_LIBRARY_PATH");
  } else {
    ::unsetenv("LD_LIBRARY_PATH");
  }
}

void add_capture(CLI::App& command, CaptureFlags& flags) {
  command
      .add_option("capture", flags.capture,
                  "What `torchrepro record` wrote: a file, a folder, or a .zip, .tar.gz or .gz")
      ->required()
      ->type_name("");
  command.add_flag("--json", flags.json, "Print one JSON object on stdout, and nothing else");
  command
      .add_option_function<std::string>(
          "--memory", [&](const std::string& size) { flags.replay.memory = parse_memory(size); },
          "The most host memory that a replay may take (default: 3/4 of what is allowed)")
      ->type_name("SIZE");
  command
      .add_option_function<std::vector<std::string>>(
          "--limit",
          [&](const std::vector<std::string>& settings) {
            for (const auto& setting : settings) set_limit(flags.limits, setting);
          },
          "Raise a limit on what the capture may hold, as its refusal says; repeatable")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

void add_load(CLI::App& command, CaptureFlags& flags) {
  command
      .add_option("--load", flags.libraries,
                  "Load a library with a device or custom ops; repeatable")
      ->type_name("LIBRARY")
      ->allow_extra_args(false);
}

void add_timeout(CLI::App& command, double& seconds, const std::string& help) {
  command.add_option("--timeout", seconds, help)->type_name("SECONDS")->check(decimal_seconds());
}

void add_mode(CLI::App& command, std::string& mode) {
  command
      .add_option("--mode", mode,
                  "cpu (the default); gpu, on one device; or blocking, which waits after each op")
      ->type_name("MODE")
      ->transform(CLI::IsMember({"cpu", "gpu", "blocking"}, CLI::ignore_case).description(""));
}

// The command starts at "--", or at the first word that is not one of our options.
std::vector<std::string> command_of(std::vector<std::string> command,
                                    std::span<const std::string> from_dashes) {
  if (command.empty() && !from_dashes.empty()) {
    from_dashes = from_dashes.subspan(1);
  } else if (!command.empty() && command[0].starts_with('-')) {
    throw CLI::ValidationError("there is no option " + command[0]);
  }
  command.insert(command.end(), from_dashes.begin(), from_dashes.end());
  if (command.empty()) throw CLI::RequiredError("A command to run");
  return command;
}

int run(int argc, char** argv) {
  CLI::App app(kAbout, "torchrepro");
  app.footer(kExamples);
  app.set_version_flag("--version", "torchrepro " TORCHREPRO_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(24);
  CaptureFlags flags;
  std::string mode = "cpu";

  RecordFlags recording;
  auto& record = *app.add_subcommand("record", "Run a command, and write a capture if it fails");
  record.footer(kRecordNotes)->prefix_command();
  record.add_option("-o,--output", recording.folder, "Where captures go (default: torchrepro-out)")
      ->type_name("DIR");
  record
      .add_option("--memory", recording.memory,
                  "The most host memory to use in each process (default: 1G at most)")
      ->type_name("SIZE");
  record.add_flag("--full", recording.full, "Save every input of every step, whatever it costs");
  record.add_flag("--nan", recording.nan,
                  "Also stop at the first loss, gradient or weight that is not finite");
  record.add_flag("--eager", recording.eager, "Turn torch.compile off");
  record
      .add_option("--at-step", recording.at_step,
                  "Save the step after N optimizer steps in full, for `verify`, and go on")
      ->type_name("N")
      ->transform(decimal_integer(0, INT64_MAX));

  auto& replay = *app.add_subcommand("replay", "Run a capture again, and explain its failure");
  replay.footer(kReplayNotes);
  add_capture(replay, flags);
  add_mode(replay, mode);
  add_load(replay, flags);
  replay.add_flag("--recompute", flags.replay.recompute,
                  "Ignore saved values that can be computed; this tests the recording");

  replay.add_flag("--no-cudnn", flags.replay.no_cudnn,
                  "On a GPU, avoid cuDNN, also for recorded cuDNN ops");
  int repeats = 1;
  replay.add_option("--repeat", repeats, "Run N times, and count the failures")
      ->type_name("N")
      ->transform(decimal_integer(1, 1'000'000));
  add_timeout(replay, flags.replay.timeout, "Give up on a replay that hangs (default: 3600)");

  auto& compare =
      *app.add_subcommand("compare", "Replay in every mode, and say where the fault lies");
  compare.footer("");
  add_capture(compare, flags);
  add_load(compare, flags);
  add_timeout(compare, flags.replay.timeout, "Give up on a replay that hangs (default: 3600)");

  MinimizeFlags minimizing;
  auto& minimize =
      *app.add_subcommand("minimize", "Shrink a failure to a few lines for a bug report");
  minimize.footer(kMinimizeNotes);
  add_capture(minimize, flags);
  add_mode(minimize, mode);
  add_load(minimize, flags);
  minimize
      .add_option("-o,--output", minimizing.folder,
                  "Where the results go (default: NAME-min, beside the capture)")
      ->type_name("DIR");
  add_timeout(minimize, minimizing.timeout, "Stop searching after this long (default: 600)");
  minimize.add_flag("--compiled", minimizing.compiled, "Shrink what `verify --compiled` finds");

  auto& verify = *app.add_subcommand("verify", "Find an op that returns wrong values");
  verify.footer(kVerifyNotes);
  add_capture(verify, flags);
  add_mode(verify, mode);
  add_load(verify, flags);
  bool compiled = false;
  verify.add_flag("--compiled", compiled, "Judge what torch.compile makes of each compiled region")
      ->excludes("--mode");
  add_timeout(verify, flags.replay.timeout, "Give up on a run that hangs (default: 3600)");

  auto& scan = *app.add_subcommand("scan", "List every sample that has a capture's fault");
  scan.footer(kScanNotes);
  add_capture(scan, flags);
  std::vector<std::string> scanned;

  auto& inspect = *app.add_subcommand("inspect", "List what a capture holds");
  inspect.footer("");
  add_capture(inspect, flags);

  auto& doctor = *app.add_subcommand(
      "doctor", "Check this machine's CUDA set-up, or the one that a capture came from");
  doctor.footer("Exits with 1 if it finds a fault.");
  add_capture(doctor, flags);
  add_load(doctor, flags);
  bool self_test = false;
  doctor
      .add_flag("--self-test", self_test,
                "Plant a bad label on this GPU, and see that record and replay find it")
      ->excludes(doctor.get_option("capture")->required(false));

  // The launcher runs this one itself, since it must work where there is no such program yet.
  app.add_subcommand("build", "Compile torchrepro for a torch that it has no build for");

  auto& collect = *app.add_subcommand("collect")->group("");
  collect.add_option("folder", recording.folder)->required();
  auto& tensors = *app.add_subcommand("tensors")->group("");
  add_capture(tensors, flags);
  add_load(tensors, flags);
  std::optional<size_t> op;
  tensors.add_option("--op", op)->transform(decimal_integer(0, INT64_MAX));

  // The job's arguments are kept from CLI11, which would split one like "[a,b]".
  const std::vector<std::string> words(argv, argv + argc);
  const bool runs_job = argc > 1 && (words[1] == "record" || words[1] == "scan");
  const auto split = runs_job ? std::ranges::find(words, "--") : words.end();
  try {
    app.parse(static_cast<int>(split - words.begin()), argv);
    if (record.parsed()) recording.command = command_of(record.remaining(), {split, words.end()});
    if (scan.parsed()) scanned = command_of({}, {split, words.end()});
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    const bool has_extras = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
    const auto problem =
        has_extras ? describe_unexpected_words(app) : error.what() + std::string(".");
    throw InputError(printable(problem) + " See `torchrepro " +
                     (chosen.empty() ? "" : chosen[0]->get_name() + " ") + "--help`.");
  }
  flags.replay.mode = mode == "cpu" ? Mode::kCpu : mode == "gpu" ? Mode::kGpu : Mode::kBlocking;
  if (record.parsed()) return record_command(recording);
  if (replay.parsed()) return replay_command(flags, repeats);
  if (compare.parsed()) return compare_command(flags);
  if (doctor.parsed()) return doctor_command(flags, self_test);
  if (minimize.parsed()) return minimize_command(flags, minimizing);
  if (scan.parsed()) return scan_command(flags, scanned);
  if (verify.parsed()) return verify_command(flags, compiled);
  if (inspect.parsed()) return inspect_command(flags);
  if (collect.parsed()) return collect_command(recording.folder);
  if (tensors.parsed()) return tensors_command(flags, op);
  std::fputs(app.help().c_str(), stderr);
  return kBadInput;
}

}  // namespace
}  // namespace torchrepro::cli

int main(int argc, char** argv) {
  using namespace torchrepro;
  try {
    cli::restore_library_path();
    return cli::run(argc, argv);
  } catch (const InputError& error) {
    std::fprintf(stderr, "torchrepro: %s\n", error.what());
    return cli::kBadInput;
  } catch (const std::system_error& error) {
    std::fprintf(stderr, "torchrepro: %s\n", printable(error.what()).c_str());
    return cli::kBadInput;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "torchrepro: internal error: %s\n",
                 printable(first_line(error.what())).c_str());
    return cli::kCannotTell;
  }
}
