#pragma once

#include "replayer/analysis/verdict.h"

// The report.md that `minimize` writes, for an issue tracker or a forum.
namespace torchrepro {

// The capture and the failure must be those of a Minimized: nothing is left out here.
struct BugReport {
  const Capture& capture;
  const Failed& failure;
  std::string device_type;
  const Modes& modes;  // Of the shrunk case.
  std::string script;
  bool script_confirmed = false;
  std::optional<bool> repair_passes;
  Recomputation::Result recomputed = Recomputation::Result::kNotNeeded;  // The job's bad value.
  bool wrong_values = false;  // The op raises no error, and its result is wrong.
};

// It calls the failure a bug only if no bad value or refused argument explains it.
std::string to_markdown(const BugReport& report);

}  // namespace torchrepro
