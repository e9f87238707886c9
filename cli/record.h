#pragma once

#include <optional>
#include <string>
#include <vector>

// The action of `torchrepro record`, which the self-test of `doctor` runs too.
namespace torchrepro::cli {

struct RecordFlags {
  std::string folder = "torchrepro-out";
  std::string memory;
  bool full = false;
  std::vector<std::string> command;
  bool nan = false;
  bool eager = false;
  std::optional<int64_t> at_step;
  std::string rescue = "auto";
  std::optional<int64_t> stall;  // In seconds.
};

// Runs the job, collects its captures and prints their diagnoses. Returns the job's exit code.
int run_record(const RecordFlags& flags);

}  // namespace torchrepro::cli
