#include "cli/collection_report.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/replay_progress.h"
#include "cli/rescue_report.h"
#include "formats/facts.h"
#include "formats/file/reader.h"
#include "formats/process_end.h"
#include "replayer/analysis/completion.h"
#include "replayer/analysis/nan/explanation.h"
#include "replayer/analysis/ranks.h"
#include "replayer/engine/triton_helper.h"
#include "replayer/report/record_output.h"

namespace torchrepro::cli {
namespace {

constexpr double kOrderingTimeout = 60;

// The text about one failure, which may span the captures of several ranks.
struct FailureText {
  std::string text;
  const NamedCapture* first;  // The process that failed first.
  bool shows_cause = true;
};

FailureText diagnose_job(std::span<const NamedCapture> job) {
  using enum ProcessEnd::Kind;
  const Capture& capture = job[0].capture;
  const auto diagnosis = diagnose_quickly(capture);
  const bool ending_shows_no_cause = is_non_op_error(capture) || is_secondary_failure(capture) ||
                                     capture.end.kind == kVanished || capture.end.kind == kStopped;
  return {describe_failed_process(job, make_report(capture, diagnosis), relate_to_peers(job)),
          job.data(),
          diagnosis.replay.failure() != nullptr || !ending_shows_no_cause || job.size() > 1 ||
              capture.facts.contains(facts::kCause)};
}

// Runs work on one capture. Returns a message if the work throws, and otherwise an empty text.
template <typename Work>
std::string attempt(const std::string& path, const Work& work) {
  try {
    work();
    return "";
  } catch (const std::exception& error) {
    return describe_unexplained_capture(path, error.what());
  }
}

// Puts the failures that show a cause last, where they stay on the screen. If none shows a cause,
// the failure that most likely caused the others is printed in full.
std::string join_failure_texts(std::vector<FailureText> all) {
  if (!all.empty() && std::ranges::none_of(all, &FailureText::shows_cause)) {
    std::ranges::min_element(all, failed_before, [](const FailureText& one) -> const Capture& {
      return one.first->capture;
    })->shows_cause = true;
  }
  std::string text;
  std::vector<std::string> others;
  for (const auto& one : all) {
    if (one.shows_cause) {
      text += one.text;
    } else {
      others.push_back(one.first->name);
    }
  }
  return others.empty() ? text : describe_other_captures(others) + text;
}

std::optional<BatchDefect> explain_with_progress(Capture& capture, JobTensors& job) {
  ReplayProgress progress("looking for the first NaN", ReplayProgress::InLogs::kShown);
  const auto clear_bar = c10::make_scope_exit([&] { progress.clear(); });
  return explain_non_finite(capture, job, progress.attached_to(options_while_recording(capture)));
}

}  // namespace

collector::CaptureWriter::Analyses analyses_beside_job() {
  return {take_first_look, complete_capture, explain_with_progress};
}

void trust_kernels_of_job() {
  constexpr double kSecondsForKernels = 5;
  trust_triton_source(python_program(), kSecondsForKernels);
}

std::string describe_collection(const collector::Collection& collection, bool job_failed) {
  std::string problems;
  std::vector<NamedCapture> captures;
  for (const auto& path : collection.captures) {
    if (job_failed || !collection.reported.contains(path))
      problems += attempt(path, [&] { captures.push_back({path, read_capture(path)}); });
  }
  const auto is_rank = [](const NamedCapture& one) {
    return one.capture.facts.contains(facts::kRank);
  };
  const bool has_ranks = std::ranges::any_of(captures, is_rank);
  std::vector<NamedCapture> ranks;
  std::vector<FailureText> all;
  const auto add = [&](std::span<const NamedCapture> job) {
    if (collection.reported.contains(job[0].name)) {
      all.push_back({describe_reported_capture(job[0]), job.data()});
    } else {
      problems += attempt(job[0].name, [&] { all.push_back(diagnose_job(job)); });
    }
  };
  for (auto& one : captures) {
    const bool is_reported_non_finite = collection.reported.contains(one.name) &&
                                        one.capture.end.kind == ProcessEnd::Kind::kNonFinite;
    if (!is_reported_non_finite &&
        (is_rank(one) || (has_ranks && is_secondary_failure(one.capture)))) {
      ranks.push_back(std::move(one));
    } else {
      add({&one, 1});
    }
  }
  // A command may run several distributed jobs, and each job gets its own diagnosis.
  for (std::span rest(ranks); !rest.empty();) {
    size_t job_size = rest.size();
    problems += attempt(std::string(rest[0].name), [&] {
      job_size = put_first_failure_first(rest, {.timeout = kOrderingTimeout});
      add(rest.first(job_size));
    });
    rest = rest.subspan(job_size);
  }
  for (const auto& error : collection.write_errors) problems += describe_write_error(error);
  return join_failure_texts(std::move(all)) + describe_rescues(collection.rescues) + problems;
}

void report_saved_step(const std::filesystem::path& capture) {
  const auto problem = attempt(capture, [&] {
    std::fputs(describe_saved_step({capture, read_capture(capture)}).c_str(), stderr);
  });
  std::fputs(problem.c_str(), stderr);
}

void report_survived(const std::vector<std::filesystem::path>& captures, bool is_repeat) {
  if (is_repeat) {
    for (const auto& path : captures)
      std::fputs(describe_repeated_non_finite(path).c_str(), stderr);
  } else {
    std::fputs(describe_collection({.captures = captures}, /*job_failed=*/false).c_str(), stderr);
  }
}

}  // namespace torchrepro::cli
