#pragma once

#include "replayer/analysis/responsibility.h"
#include "replayer/report/report.h"

// Renders the report.md that `minimize` writes, for an issue tracker or a forum.
namespace torchrepro {

// The file is meant to be published, and the renderer removes nothing private. So every field must
// come from the shrunk capture, and none from the job's own capture.
struct BugReport {
  FailureReport failure;
  Responsibility responsibility = Responsibility::kPyTorch;
  ResponsibilityEvidence evidence;
  std::string device_type;
  std::vector<std::pair<std::string, ReplayReport>> modes;  // By the mode's name.
  std::string script;
  bool script_confirmed = false;
  bool passes_with_valid_value = false;
  std::string job_error;
  Facts facts;  // For the table of versions.
};

std::string to_markdown(const BugReport& report);

}  // namespace torchrepro
