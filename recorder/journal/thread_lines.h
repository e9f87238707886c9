#pragma once

#include <fmt/format.h>

#include "base/json_values.h"

// How the collector asks a process where its threads are, without ptrace. A training process, and
// each worker of its DataLoaders, listens on a socket of its own. The process answers each
// connection with a list of ThreadLines, as JSON in one text.
namespace torchrepro::protocol {

// `record` sets this variable for the job, unless it is told to ignore stalls.
constexpr const char* kStallVariable = "TORCHREPRO_STALL";

// Each worker takes the first free number below this one.
constexpr int kMostLoaderWorkers = 256;

// `pid` is that of the training process, in the job's own pid namespace.
inline std::string lines_socket_name(const std::string& collector, int pid,
                                     std::optional<int> worker) {
  return fmt::format("{}-{}-{}", collector, pid, worker.value_or(kMostLoaderWorkers));
}

struct ThreadLines {
  struct Line {
    std::string file;
    std::string function;
    int line = 0;
  };

  std::vector<Line> lines;  // The innermost line comes first.
  bool is_main = false;
  std::optional<int64_t> sample;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ThreadLines::Line, file, function, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ThreadLines, lines, is_main, sample)

}  // namespace torchrepro::protocol
