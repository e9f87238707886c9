#include "minimizer/minimize.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/result_folder.h"
#include "formats/facts.h"
#include "minimizer/export/exporters.h"
#include "minimizer/export/script_check.h"
#include "minimizer/operands.h"
#include "pytorch/ops/names.h"
#include "replayer/report/bug_report.h"
#include "replayer/report/explanation.h"
#include "replayer/report/json.h"
#include "replayer/report/origin_text.h"

namespace torchrepro::cli {
namespace {

namespace fs = std::filesystem;
using minimizer::Reducer;

constexpr size_t kLongestScriptShown = 2048;

volatile std::sig_atomic_t interrupted = 0;

// The first Ctrl-C ends the search, and a second the program.
void on_interrupt(int signal) {
  interrupted = 1;
  std::signal(signal, SIG_DFL);
}

void show_progress(const Reducer& reducer, int64_t first_elements) {
  constexpr int kWidth = 24;
  const int64_t elements = minimizer::count_elements(reducer.best());
  // The sizes fall by factors, so the bar follows their logarithm.
  const double left =
      std::log1p(elements) / std::log1p(std::max({first_elements, elements, int64_t{1}}));
  const auto done = static_cast<size_t>(std::lround(kWidth * (1 - left)));
  fmt::print(stderr, "\r\033[K[{:<{}}] {}, {}, try {}", std::string(done, '#'), kWidth,
             count_of(std::ssize(reducer.best().ops), "op"), count_of(elements, "element"),
             reducer.tries());
}

std::variant<Minimized, Replay> search(const Capture& capture, const ReplayOptions& options,
                                       const MinimizeFlags& own) {
  Reducer::Control control;
  control.deadline = Reducer::Clock::now() + std::chrono::duration_cast<Reducer::Clock::duration>(
                                                 std::chrono::duration<double>(own.timeout));
  control.interrupted = [] { return interrupted != 0; };
  const bool on_terminal = ::isatty(STDERR_FILENO) != 0;
  if (on_terminal) {
    control.on_try = [first = minimizer::count_elements(capture)](const Reducer& reducer) {
      show_progress(reducer, first);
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
    auto wrong = own.compiled ? std::nullopt
                              : minimize_wrong_values(capture, options, control, std::nullopt);
    if (!wrong && (own.compiled || capture.facts.contains(facts::kRequestedStep)))
      wrong = minimize_wrong_values(capture, options, control, python_program());
    if (wrong) result = std::move(*wrong);
  }
  if (on_terminal) std::fputs("\r\033[K", stderr);
  return result;
}

int report_no_failure(const Capture& capture, const CaptureFlags& flags, const Replay& replay) {
  const Diagnosis diagnosis = diagnosis_of(capture, flags.replay.mode, replay);
  if (flags.json) {
    print_json({{"ops", nullptr},
                {"elements", nullptr},
                {"tries", 0},
                {"replay", replay_json(capture, diagnosis)}});
  } else {
    auto explanation = explain_replay(capture, diagnosis);
    explanation.headline = "nothing to minimize: " + explanation.headline;
    print(stdout, explanation);
  }
  return replay.lacks_gpu() ? kCannotTell : kFailure;
}

// libtorch has no compiler, and a comparison is left to the script.
bool has_cpp_program(const Minimized& result) { return !result.compiled && !result.wrong; }

void print_script(const std::string& script) {
  if (script.size() <= kLongestScriptShown) fmt::print("{}\n", script);
}

// Before the script is confirmed, which takes longer than the search.
void print_found(const Minimized& result, const std::string& script) {
  fmt::print("torchrepro: shrunk to {} and {} in {} {}{}\n\n",
             count_of(std::ssize(result.capture.ops), "op"),
             count_of(minimizer::count_elements(result.capture), "element"), result.tries,
             result.tries == 1 ? "try" : "tries",
             result.stopped_early ? ", and then stopped early" : "");
  print_script(script);
  std::fflush(stdout);
}

void print_checked(const Minimized& result, const std::string& shown,
                   const minimizer::CheckedScript& script, const fs::path& folder) {
  if (script.text != shown) {
    fmt::print("That spelling did not fail as the job did. repro.py calls the op itself.\n\n");
    print_script(script.text);
  }
  std::string checked = script.doubt.empty() ? "repro.py fails in a fresh process."
                                             : "repro.py is NOT confirmed: " + script.doubt + ".";
  if (result.repair_passes) {
    checked += *result.repair_passes ? " With a valid value, the op passes."
                                     : " With a valid value, the op still does not pass.";
  }
  auto real = minimizer::real_values(result.capture);
  for (const Operator& op : result.capture.operators) {
    if (!ops::is_aten(op.name)) real.push_back("the name of " + op.name);
  }
  fmt::print(
      "{}",
      format_lines({
          {"Checked", checked},
          {"Private", real.empty()
                          ? "Only shapes, zeros and ones are left."
                          : fmt::format("Left from your job: {}. The rest is zeros and ones.",
                                        fmt::join(real, ", "))},
          {"Wrote", printable((folder / "").string()) +
                        (!has_cpp_program(result) ? "{report.md,repro.py,min.repro}"
                                                  : "{report.md,repro.py,repro.cpp,min.repro}")},
      }));
}

}  // namespace

int minimize_command(const CaptureFlags& flags, const MinimizeFlags& own) {
  const Capture capture = open_capture(flags);
  ResultFolder folder(capture, flags.capture, own.folder);
  const auto found = search(capture, flags.replay, own);
  if (const auto* replay = std::get_if<Replay>(&found))
    return report_no_failure(capture, flags, *replay);

  const auto& result = std::get<Minimized>(found);
  // Python takes seconds to import torch, and the modes are tried meanwhile.
  std::optional<minimizer::ScriptCheck> check;
  if (!result.compiled || result.wrong)
    check.emplace(result, python_program(), flags.replay.memory);
  const std::string first_script =
      check ? check->script() : minimizer::python_script(result, minimizer::Spelling::kExact);
  if (!flags.json) print_found(result, first_script);
  // The search is not lost if the checks below are interrupted.
  folder.write(result.capture, {{"repro.py", first_script}});
  Modes modes = replay_in_every_mode(result.capture, flags.replay);
  if (result.compiled) modes.compiled = {CompiledTrial::Result::kFailsAsInJob};
  // Each try of a compiled case has been such a script in a fresh process.
  const auto script = check ? check->finish() : minimizer::CheckedScript{first_script};
  std::map<std::string, std::string> texts = {
      {"repro.py", script.text},
      {"report.md", to_markdown({result.capture, result.failure, result.device_type, modes,
                                 script.text, script.doubt.empty(), result.repair_passes,
                                 result.recomputation.result, result.wrong.has_value()})}};
  if (has_cpp_program(result)) texts["repro.cpp"] = minimizer::cpp_program(result);
  folder.write(result.capture, texts);

  if (flags.json) {
    print_json({{"ops", result.capture.ops.size()},
                {"elements", minimizer::count_elements(result.capture)},
                {"tries", result.tries},
                {"folder", folder.path().string()},
                {"compiled", result.compiled},
                {"wrong_values", result.wrong.has_value()},
                {"stopped_early", result.stopped_early},
                {"script_confirmed", script.doubt.empty()},
                {"repair_passes", or_null(result.repair_passes)},
                {"real_values", minimizer::real_values(result.capture)}});
  } else {
    print_checked(result, first_script, script, folder.path());
    if (const auto& divergence = result.recomputation.divergence) {
      fmt::print("{}", format_lines({{"Diverged", describe_divergence(capture, *divergence) +
                                                      " The script shows only the consequence."}}));
    }
  }
  return kDone;
}

}  // namespace torchrepro::cli
