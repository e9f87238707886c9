#pragma once

#include <map>

#include "replayer/engine/memory.h"

namespace torchrepro::analysis {

// Elements of one storage, as they were just before an op.
struct Elements {
  size_t before;
  uint32_t storage;
  std::vector<int64_t> addresses;
};

// The inputs behind some elements of an op's output.
struct Sources {
  std::vector<Elements> inputs;
  bool constant = false;  // Some of the elements come from no tensor.
  bool computed = false;  // The op changes values, and does not just move them.
};

// Takes one step back through an op. An observer in a child process calls `observe` as each op
// starts, so that it has the indices and masks that decide where elements move.
class SourceFinder {
 public:
  explicit SourceFinder(const Capture& capture) : capture_(capture) {}

  void observe(size_t op, replayer::Memory& memory);

  // Nothing if an element of the output may depend on any element of the inputs.
  std::optional<Sources> step_back(size_t op, const View& output,
                                   const std::vector<Shape>& positions);

  // Whether a step failed only for want of values that a deeper replay may have.
  [[nodiscard]] bool lacked_values() const { return lacked_values_; }

 private:
  std::optional<Sources> through_move(size_t index, const View& output,
                                      const std::vector<Shape>& positions);

  const Capture& capture_;
  std::map<size_t, std::vector<std::pair<View, at::Tensor>>> steering_;
  bool lacked_values_ = false;
};

}  // namespace torchrepro::analysis
