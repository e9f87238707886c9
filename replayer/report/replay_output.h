#pragma once

#include "replayer/report/json.h"
#include "replayer/report/report.h"

// What `torchrepro replay` prints: a Report, and the counts of `--repeat`.
namespace torchrepro {

struct ReplayCounts {
  int runs = 1;
  int failures = 0;
};

// `path` names the capture in the commands that the text suggests.
std::string describe_replays(const Report& report, ReplayCounts counts, const std::string& path);
Json replays_json(const Report& report, ReplayCounts counts);

}  // namespace torchrepro
