#pragma once

#include <cstdint>
#include <string_view>

// The options of a replay. Commands fill them in from their flags, and the analyses pass them on to
// the interpreter.
namespace torchrepro {

// kGpu queues ops on the accelerator as the job did. kBlocking waits for the accelerator after each
// op.
enum class Mode : uint8_t { kCpu, kGpu, kBlocking };

constexpr std::string_view name_of(Mode mode) {
  return mode == Mode::kCpu ? "cpu" : mode == Mode::kGpu ? "gpu" : "blocking";
}

// Says how much of a trace a replay computes. The results of the other ops are unknown, but their
// checked operands are still checked.
enum class Depth : uint8_t {
  kDataMovementOnly,  // Runs only ops that move elements, which is quick for any model.
  kKnown,             // Runs every op whose inputs are known.
  kEverything,        // Runs every op, with placeholder values for unknown inputs.
};

// Hears how far each replay has come. It is called in the process that runs the replay.
class ProgressListener {
 public:
  ProgressListener() = default;
  ProgressListener(const ProgressListener&) = delete;
  ProgressListener& operator=(const ProgressListener&) = delete;
  virtual ~ProgressListener() = default;

  virtual void reached(size_t op, size_t ops, Mode mode) = 0;
};

struct ReplayOptions {
  Mode mode = Mode::kCpu;
  bool recompute = false;  // Uses a computed value even where the job saved that value.
  bool no_cudnn = false;
  bool quiet = false;     // Discards what kernels print.
  double timeout = 3600;  // In seconds.
  // Caps the child's host memory, in bytes. 0 means 3/4 of the machine's memory.
  int64_t memory = 0;
  ProgressListener* progress = nullptr;

  [[nodiscard]] ReplayOptions in_mode(Mode other) const {
    ReplayOptions options = *this;
    options.mode = other;
    return options;
  }
};

}  // namespace torchrepro
