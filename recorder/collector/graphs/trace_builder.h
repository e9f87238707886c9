#pragma once

#include "formats/kernel_launch.h"

namespace torchrepro::collector {

// Adds storages, operators and frames to a capture while graphs are spliced into it.
class TraceBuilder {
 public:
  explicit TraceBuilder(Capture& capture);

  [[nodiscard]] Capture& capture() { return capture_; }

  uint32_t add_storage(const Device& device);

  // These return the number of an equal one, if they have added that before.
  uint32_t add_operator(const Operator& op);
  uint32_t add_frame(const Frame& frame);

  // Returns an entry for an opaque launch, with the step, phase, line and settings of `like`.
  Op opaque_launch(const Op& like, KernelLaunch launch, Value::List results);

 private:
  Capture& capture_;
  std::map<std::string, uint32_t> operators_;
  std::map<std::tuple<uint32_t, std::string, int, std::string>, uint32_t> frames_;
};

// An op that has returned, in the same step, phase, thread, line and settings as this one.
Op in_place_of(const Op& entry);

}  // namespace torchrepro::collector
