#include "cli/collection_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "formats/facts.h"
#include "formats/file/reader.h"
#include "formats/process_end.h"
#include "replayer/analysis/ranks.h"
#include "replayer/report/process_text.h"

namespace torchrepro::cli {
namespace {

constexpr double kOrderingTimeout = 60;

struct Told {
  std::string text;
  const NamedCapture* first;
  bool shows_cause = true;
};

Told explain(std::span<const NamedCapture> job) {
  using enum ProcessEnd::Kind;
  const Capture& capture = job[0].capture;
  const auto diagnosis = diagnose_quickly(capture);
  const bool says_little = is_non_op_error(capture) || is_secondary_failure(capture) ||
                           capture.end.kind == kVanished || capture.end.kind == kStopped;
  return {describe_failed_process(job, diagnosis, relate_to_peers(job)), job.data(),
          diagnosis.replay.failure() != nullptr || !says_little || job.size() > 1};
}

// Returns the line that says why the work has failed, if it has.
template <typename Work>
std::string attempt(const std::string& path, const Work& work) {
  try {
    work();
    return "";
  } catch (const std::exception& error) {
    return fmt::format("torchrepro: wrote {}, but cannot explain it: {}\n", printable(path),
                       printable(first_line(error.what())));
  }
}

// The causes come last, where they stay on the screen. Without any, the likeliest capture does.
std::string arrange(std::vector<Told> all) {
  if (!all.empty() && std::ranges::none_of(all, &Told::shows_cause)) {
    std::ranges::min_element(all, failed_before, [](const Told& one) -> const Capture& {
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

}  // namespace

std::string describe_collection(const collector::Collection& collection, bool job_failed) {
  std::string problems;
  std::vector<NamedCapture> captures;
  for (const auto& path : collection.captures) {
    if (job_failed || !collection.told.contains(path))
      problems += attempt(path, [&] { captures.push_back({path, read_capture(path)}); });
  }
  const auto is_rank = [](const NamedCapture& one) {
    return one.capture.facts.contains(facts::kRank);
  };
  const bool has_ranks = std::ranges::any_of(captures, is_rank);
  std::vector<NamedCapture> ranks;
  std::vector<Told> all;
  const auto add = [&](std::span<const NamedCapture> job) {
    if (collection.told.contains(job[0].name)) {
      all.push_back({describe_reported_capture(job[0]), job.data()});
    } else {
      problems += attempt(job[0].name, [&] { all.push_back(explain(job)); });
    }
  };
  for (auto& one : captures) {
    const bool is_reported_non_finite =
        collection.told.contains(one.name) && one.capture.end.kind == ProcessEnd::Kind::kNonFinite;
    if (!is_reported_non_finite &&
        (is_rank(one) || (has_ranks && is_secondary_failure(one.capture)))) {
      ranks.push_back(std::move(one));
    } else {
      add({&one, 1});
    }
  }
  // A command may run several distributed jobs, and each job gets a diagnosis of its own.
  for (std::span rest(ranks); !rest.empty();) {
    size_t job_size = rest.size();
    problems += attempt(std::string(rest[0].name), [&] {
      job_size = put_first_failure_first(rest, {.timeout = kOrderingTimeout});
      add(rest.first(job_size));
    });
    rest = rest.subspan(job_size);
  }
  for (const auto& loss : collection.write_errors)
    problems += "torchrepro: warning: " + printable(loss) + "\n";
  return arrange(std::move(all)) + problems;
}

std::optional<BatchDefect> find_batch_defect(const Capture& capture) {
  return diagnose_quickly(capture).fault;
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
