#pragma once

#include "formats/kernel_launch.h"

namespace torchrepro::collector {

// Adds storages, operators and frames to a capture while the collector splices graphs into it.
class TraceBuilder {
 public:
  explicit TraceBuilder(Capture& capture);

  [[nodiscard]] Capture& capture() { return capture_; }

  uint32_t add_storage(const Device& device);

  // These functions return the number of the new entry, or of an equal entry that they added
  // before.
  uint32_t add_operator(const Operator& op);
  uint32_t add_frame(const Frame& frame);

  // Returns an opaque launch with the step, phase, line and settings of `like`.
  Op opaque_launch(const Op& like, KernelLaunch launch, Value::List results);

 private:
  Capture& capture_;
  std::map<std::string, uint32_t> operators_;
  std::map<std::tuple<uint32_t, std::string, int, std::string>, uint32_t> frames_;
};

// Returns an op without an operator or arguments, in the same step, phase, thread, line and
// settings as `entry`.
Op in_place_of(const Op& entry);

}  // namespace torchrepro::collector
