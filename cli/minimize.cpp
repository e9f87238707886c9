#include "minimizer/minimize.h"

#include <cmath>
#include <csignal>

#include "cli/capture_flags.h"
#include "cli/commands.h"
#include "cli/minimize_autograd.h"
#include "cli/minimize_kernel.h"
#include "cli/progress_bar.h"
#include "cli/result_folder.h"
#include "formats/facts.h"
#include "minimizer/export/exporters.h"
#include "minimizer/export/script_check.h"
#include "minimizer/operands.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/verdict.h"
#include "replayer/python_runner/python_script.h"
#include "replayer/report/bug_report.h"
#include "replayer/report/minimize_output.h"
#include "replayer/report/report_parts.h"

namespace torchrepro::cli {
namespace {

using minimizer::Reducer;

constexpr const char* kMinimizeNotes =
    R"(Writes min.repro, repro.py, repro.cpp and report.md. Ctrl-C keeps the best result so far.
Exits with 1 if the capture has no failure to keep in this mode.)";

struct MinimizeFlags : CaptureFlags {
  std::string folder;
  double search_timeout = 600;
  bool compiled = false;
};

volatile std::sig_atomic_t interrupted = 0;

// The first Ctrl-C ends the search, and a second Ctrl-C ends the program.
void on_interrupt(int signal) {
  interrupted = 1;
  std::signal(signal, SIG_DFL);
}

void show_search_progress(ProgressBar& bar, const Reducer& reducer, int64_t first_elements) {
  const int64_t elements = minimizer::count_elements(reducer.best());
  // The number of elements falls by factors, so the bar follows its logarithm.
  const double left =
      std::log1p(elements) / std::log1p(std::max({first_elements, elements, int64_t{1}}));
  bar.show(1 - left,
           describe_search_progress({std::ssize(reducer.best().ops), elements, reducer.tries()}));
}

// Shrinks the first kind of failure that the capture shows: an error in a replay, an error under
// torch.compile, or wrong values. Returns the replay if the capture shows none of them.
std::variant<Minimized, Replay> search_for_smallest(const Capture& capture,
                                                    const MinimizeFlags& flags) {
  const ReplayOptions& options = flags.replay;
  Reducer::Control control;
  control.deadline =
      Reducer::Clock::now() + std::chrono::duration_cast<Reducer::Clock::duration>(
                                  std::chrono::duration<double>(flags.search_timeout));
  control.interrupted = [] { return interrupted != 0; };
  ProgressBar bar;
  if (bar.is_on_terminal()) {
    control.on_try = [&bar, first = minimizer::count_elements(capture)](const Reducer& reducer) {
      show_search_progress(bar, reducer, first);
    };
  }
  std::signal(SIGINT, on_interrupt);
  auto result = minimize(capture, options, control);
  if (std::holds_alternative<Replay>(result)) {
    if (auto compiled = minimize_compiled(capture, options, control, python_program()))
      result = std::move(*compiled);
  }
  const Replay* replay = std::get_if<Replay>(&result);
  if (replay != nullptr && !replay->lacks_gpu()) {
    auto wrong = flags.compiled ? std::nullopt
                                : minimize_wrong_values(capture, options, control, std::nullopt);
    if (!wrong && (flags.compiled || capture.facts.contains(facts::kRequestedStep)))
      wrong = minimize_wrong_values(capture, options, control, python_program());
    if (wrong) result = std::move(*wrong);
  }
  bar.clear();
  return result;
}

int report_no_failure(const Capture& capture, const CaptureFlags& flags, const Replay& replay) {
  const Report report = make_report(capture, diagnosis_of(capture, flags.replay.mode, replay));
  if (flags.json) {
    print_json(nothing_to_minimize_json(report));
  } else {
    std::fputs(describe_nothing_to_minimize(report).c_str(), stdout);
  }
  return replay.lacks_gpu() ? kCannotTell : kFailure;
}

// libtorch has no torch.compile, and only the Python script can compare a result with float64.
bool has_cpp_program(const Minimized& result) { return !result.compiled && !result.wrong; }

SearchSummary summarize_search(const Minimized& result) {
  return {std::ssize(result.capture.ops), minimizer::count_elements(result.capture), result.tries,
          result.stopped_early};
}

// `modes` holds the replays of the shrunk capture.
BugReport make_bug_report(const Minimized& result, const Modes& modes,
                          const minimizer::CheckedScript& script) {
  const ResponsibilityEvidence evidence{.recomputed = result.recomputation.result,
                                        .fails_only_when_compiled = result.compiled,
                                        .returns_wrong_values = result.wrong.has_value()};
  BugReport report{.failure = report_failure(result.capture, {}, result.failure),
                   .responsibility = assign_responsibility(result.failure, evidence),
                   .evidence = evidence,
                   .device_type = result.device_type,
                   .script = script.text,
                   .script_confirmed = script.unconfirmed_reason.empty(),
                   .passes_with_valid_value = result.repair_passes.value_or(false),
                   .job_error = fact(result.capture, facts::kReported),
                   .facts = result.capture.facts};
  for (const auto& [name, diagnosis] : modes.by_name())
    report.modes.emplace_back(name, report_replay(result.capture, *diagnosis));
  return report;
}

MinimizeReport make_minimize_report(const Capture& original, const Minimized& result,
                                    const minimizer::CheckedScript& script,
                                    const std::filesystem::path& folder) {
  MinimizeReport report{.search = summarize_search(result),
                        .fails_only_when_compiled = result.compiled,
                        .returns_wrong_values = result.wrong.has_value(),
                        .unconfirmed_reason = script.unconfirmed_reason,
                        .passes_with_valid_value = result.repair_passes,
                        .values_from_job = minimizer::real_values(result.capture),
                        .folder = folder,
                        .has_cpp_program = has_cpp_program(result)};
  for (const Operator& op : result.capture.operators) {
    if (!ops::is_aten(op.name)) report.custom_ops.push_back(op.name);
  }
  if (const auto& divergence = result.recomputation.divergence)
    report.divergence = report_divergence(original, *divergence);
  return report;
}

int run_minimize(const MinimizeFlags& flags) {
  const Capture capture = open_capture(flags);
  ResultFolder folder(capture, flags.capture, flags.folder);
  if (minimize_kernel_fault(capture, flags, folder) ||
      minimize_autograd_error(capture, flags, folder))
    return kDone;
  const auto found = search_for_smallest(capture, flags);
  if (const auto* replay = std::get_if<Replay>(&found))
    return report_no_failure(capture, flags, *replay);

  const auto& result = std::get<Minimized>(found);
  // The script is started first, so that the modes are replayed while Python imports torch. A
  // failure under torch.compile needs no check: each try of its search ran the script.
  std::optional<minimizer::ScriptCheck> check;
  if (!result.compiled || result.wrong)
    check.emplace(result, python_program(), flags.replay.memory);
  const std::string first_script =
      check ? check->script()
            : python_runner::python_script(result, python_runner::Spelling::kExact);
  if (!flags.json) {
    std::fputs(describe_search(summarize_search(result), first_script).c_str(), stdout);
    std::fflush(stdout);
  }
  // An early result is written, so that the search is not lost if the checks are interrupted.
  folder.write(result.capture, {{"repro.py", first_script}});
  const Modes modes = replay_in_every_mode(result.capture, flags.replay);
  const auto script = check ? check->finish() : minimizer::CheckedScript{first_script};
  std::map<std::string, std::string> texts = {
      {"repro.py", script.text},
      {"report.md", to_markdown(make_bug_report(result, modes, script))}};
  if (has_cpp_program(result)) texts["repro.cpp"] = minimizer::cpp_program(result);
  folder.write(result.capture, texts);

  MinimizeReport report = make_minimize_report(capture, result, script, folder.path());
  if (script.text != first_script) report.replaced_script = script.text;
  if (flags.json) {
    print_json(minimized_json(report));
  } else {
    std::fputs(describe_minimized(report).c_str(), stdout);
  }
  return kDone;
}

}  // namespace

Command define_minimize(CLI::App& parser) {
  const auto flags = std::make_shared<MinimizeFlags>();
  parser.description("Shrink a failure to a few lines for a bug report")->footer(kMinimizeNotes);
  add_capture_flags(parser, *flags);
  add_mode_flag(parser, *flags);
  add_load_flag(parser, *flags);
  add_trust_flag(parser, *flags);
  parser
      .add_option("-o,--output", flags->folder,
                  "Where the results go (default: NAME-min, beside the capture)")
      ->type_name("DIR");
  add_timeout_flag(parser, flags->search_timeout, "Stop searching after this long (default: 600)");
  parser.add_flag("--compiled", flags->compiled, "Shrink what `verify --compiled` finds");
  return {[flags] { return run_minimize(*flags); }};
}

}  // namespace torchrepro::cli
