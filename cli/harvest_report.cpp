#include "cli/harvest_report.h"

#include <fmt/format.h>

#include "analysis/ranks.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "formats/reader.h"
#include "report/process_text.h"

namespace torchrepro::cli {
namespace {

constexpr double kTimeout = 60;

std::string explain(std::span<const NamedCapture> job) {
  return describe_failed_process(job, diagnose_quickly(job[0].capture), relate_to_peers(job));
}

}  // namespace

std::string describe_harvest(const harvest::Harvest& harvest) {
  std::string text;
  const auto attempt = [&](const std::string& path, const auto& work) {
    try {
      work();
    } catch (const std::exception& error) {
      text += fmt::format("torchrepro: wrote {}, but cannot explain it: {}\n", printable(path),
                          printable(first_line(error.what())));
    }
  };
  std::vector<NamedCapture> ranks;
  for (const auto& path : harvest.captures) {
    attempt(path, [&] {
      NamedCapture one{path, read_capture(path)};
      if (one.capture.facts.contains(facts::kRank) ||
          (is_secondary_failure(one.capture) && harvest.captures.size() > 1)) {
        ranks.push_back(std::move(one));
      } else {
        text += explain({&one, 1});
      }
    });
  }
  if (!ranks.empty()) {
    attempt(ranks[0].name, [&] {
      put_first_failure_first(ranks, {.timeout = kTimeout});
      text += explain(ranks);
    });
  }
  for (const auto& loss : harvest.write_errors)
    text += "torchrepro: warning: " + printable(loss) + "\n";
  return text;
}

}  // namespace torchrepro::cli
