#include "replayer/report/replay_output.h"

#include "base/text.h"
#include "replayer/report/report_json.h"
#include "replayer/report/report_text.h"

namespace torchrepro {

std::string describe_replays(const Report& report, ReplayCounts counts, const std::string& path) {
  TextBlock block = explain_replay(report);
  add_scan_command(block, report, path);
  if (counts.runs > 1) {
    block.add("Repeated",
              count_of(counts.failures, "failure") + " in " + count_of(counts.runs, "run"));
  }
  return to_text(block);
}

Json replays_json(const Report& report, ReplayCounts counts) {
  Json out = report_json(report);
  out["runs"] = counts.runs;
  out["failures"] = counts.failures;
  return out;
}

}  // namespace torchrepro
