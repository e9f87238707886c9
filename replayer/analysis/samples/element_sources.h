#pragma once

#include <map>

#include "replayer/engine/memory.h"

namespace torchrepro::analysis {

// Identifies some elements of one storage by their byte addresses, as they were just before op
// `before`.
struct Elements {
  size_t before;
  uint32_t storage;
  std::vector<int64_t> addresses;
};

// Lists the input elements from which some elements of an op's output came.
struct Sources {
  std::vector<Elements> inputs;
  bool constant = false;  // Some of the elements come from no tensor.
  bool computed = false;  // The op changes values, and does not just move them.
};

// Follows elements backwards through one op, from its output to its inputs. origin.cpp uses it in a
// child process. The replay's observer must call `observe` as each op starts, which saves the
// indices and masks that decide where the op moves elements.
class SourceFinder {
 public:
  explicit SourceFinder(const Capture& capture) : capture_(capture) {}

  void observe(size_t op, replayer::Memory& memory);

  // Returns the input elements behind the output's elements at `positions`. Returns nullopt if the
  // op mixes elements, as a matrix product does, or cannot be followed for another reason.
  std::optional<Sources> follow_back(size_t op, const View& output,
                                     const std::vector<Shape>& positions);

  // Returns true if an op could not be followed because an index or a mask was unknown. A replay
  // with a greater Depth may know it.
  [[nodiscard]] bool lacked_values() const { return lacked_values_; }

 private:
  std::optional<Sources> through_move(size_t index, const View& output,
                                      const std::vector<Shape>& positions);

  const Capture& capture_;
  std::map<size_t, std::vector<std::pair<View, at::Tensor>>> indices_and_masks_;
  bool lacked_values_ = false;
};

}  // namespace torchrepro::analysis
