#pragma once

#include <filesystem>
#include <functional>

#include "recorder/collector/memory/live_process.h"
#include "recorder/collector/process.h"
#include "recorder/collector/rescue/decision.h"

// Rescues the weights and the optimizer's state of a failed job's last good step. The Collector
// calls this code on its only thread, while the failed process waits. docs/internals/rescue.md has
// the design, and docs/format.md the files.
namespace torchrepro::collector {

// What a rescue has written, or why it has written nothing.
struct RescueResult {
  std::string refusal;  // If not empty, the other fields mean nothing.
  std::filesystem::path path;
  int64_t bytes = 0;
  int64_t finished_steps = 0;
  bool has_optimizer = false;
  bool has_scaler = false;
  int separate_ranks = 0;  // How many ranks have files of their own, if the ranks' states differ.
  std::vector<std::string> caveats;
};

struct RescueOptions {
  RescueMode mode = RescueMode::kAuto;
  std::filesystem::path folder;
  std::string stem;  // The rescue's name without its suffix. If empty, it is named as a capture is.
  // Called often, with the bytes that have been written. It returns false to give up the rescue.
  std::function<bool(int64_t written, int64_t total)> on_progress;
};

// Returns nothing for a process that has no training to lose. `peers` are the living ranks of the
// same job. This function throws nothing.
std::optional<RescueResult> rescue_job(const Process& failed, LiveProcess& live,
                                       std::span<Process* const> peers,
                                       const RescueOptions& options);

// Returns whether two processes are different ranks of one distributed job.
bool are_peers(const Process& one, const Process& other);

}  // namespace torchrepro::collector
