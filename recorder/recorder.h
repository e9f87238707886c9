#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <string>
#include <vector>

namespace at {
class Tensor;
}

// The recorder inside a job's process. Every function may be called from any thread, does nothing
// while no recording runs, and throws nothing: on an error of its own it warns once and stops.
namespace torchrepro::recorder {

// A place in running code, cheap to take and to compare.
struct RawFrame {
  const void* code;
  uint64_t place;  // The instruction, mixed with whatever tells this code from an earlier one here.
};

struct SourceLine {
  std::string file;
  std::string function;
  int32_t line = 0;
};

// How to read the calling thread's own stack. Neither function may take the GIL.
struct FrameSource {
  size_t (*walk)(RawFrame* innermost_first, size_t capacity) = nullptr;
  SourceLine (*describe)(const RawFrame& frame) = nullptr;
};

// Hands a new journal to the harvester that the environment names, and starts to record.
void start(const std::map<std::string, std::string>& facts, FrameSource frames);

// Ends the recording of a process that has finished with this exit code.
void finish(int exit_code);

struct Exception {
  std::string reported;
  std::string traceback;
  std::string causes;  // The message of each exception in the chain.
};

// Ends the recording, and returns once the harvester has read what it still needs.
void fail(const Exception& exception);

// Warns once, and stops recording for good.
void give_up(const std::exception& error) noexcept;

// Brackets an optimizer's step on this thread.
void begin_optimizer();
void end_optimizer();

// Brackets work on this thread that is not part of the step, such as loading data. May nest.
void pause();
void resume();

// Says that the job has been handed its next batch.
void begin_batch();

struct BatchPart {
  const at::Tensor* tensor;
  int dim;                       // The dimension that counts samples; -1 if it is all one sample.
  std::vector<int64_t> samples;  // Their dataset indices; -1, or none at all, where unknown.
};

// Labels the tensors of one batch, which may be fetched long before it is used.
void label_batch(const std::vector<BatchPart>& parts);

}  // namespace torchrepro::recorder
