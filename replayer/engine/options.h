#pragma once

#include <cstdint>
#include <string_view>

// How a trace is to be run. Commands fill these in, and the analyses pass them on.
namespace torchrepro {

enum class Mode : uint8_t { kCpu, kGpu, kBlocking };

constexpr std::string_view name_of(Mode mode) {
  return mode == Mode::kCpu ? "cpu" : mode == Mode::kGpu ? "gpu" : "blocking";
}

// How much of a trace to compute. What is left out is unknown, but witnesses are still checked.
enum class Depth : uint8_t {
  kDataMovementOnly,  // Only ops that move elements: quick, whatever the size of the model.
  kKnown,             // Every op whose inputs are known.
  kEverything,        // The others too, on stand-ins.
};

struct ReplayOptions {
  Mode mode = Mode::kCpu;
  bool recompute = false;  // Prefers what it can compute to what the job saved.
  bool no_cudnn = false;
  bool quiet = false;     // Discards what kernels print.
  double timeout = 3600;  // In seconds.
  int64_t memory = 0;     // What the child may allocate on the host. 0 is 3/4 of the machine's.

  [[nodiscard]] ReplayOptions in_mode(Mode other) const {
    ReplayOptions options = *this;
    options.mode = other;
    return options;
  }
};

}  // namespace torchrepro
