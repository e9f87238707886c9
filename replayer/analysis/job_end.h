#pragma once

#include "formats/trace.h"
#include "replayer/doctor/rules.h"

// Works out how the job ended from the capture alone, without a replay, so any process may call
// these functions. Ops are named by their indices in Capture::ops.
namespace torchrepro {

// Describes one tensor argument of an op that raised because its tensors were on different devices.
struct PlacedTensor {
  std::string parameter;
  Device device;
  bool weight = false;
  std::optional<size_t> made_by;
};

// Describes a tensor that was passed to an op with an argument error, and whose allocation site is
// known. Arguments with the same storage and shape share one entry.
struct RejectedTensor {
  std::vector<std::string> parameters;
  View view;  // The view of the first of those arguments.
};

// Sums up the live tensors that one op allocated on one source line.
struct MemoryHolder {
  int64_t bytes = 0;
  int64_t count = 0;
  std::optional<uint32_t> operator_id;
  const Frame* source = nullptr;
  std::string module;  // If several layers have made the tensors, "#" replaces their numbers.
};

struct MemoryExhaustion {
  Device device;
  std::vector<MemoryHolder> holders;  // Sorted with the largest first.

  // An op that names a device without its index means the current one.
  [[nodiscard]] bool is_on(const Device& other) const {
    return other.type == device.type && (device.index < 0 || other == device);
  }
};

struct JobEnd {
  // The op that raised the job's error, or that was running on the thread that died.
  std::optional<size_t> fatal_op;
  std::optional<size_t> last_op;    // The last op of the thread that failed.
  std::optional<size_t> caught_op;  // The op whose error the job had caught and was handling.
  bool error_is_late = false;       // The fatal op may only have reported an earlier op's error.
  bool is_argument_error = false;   // A call rejected its arguments, and no device had a fault.
  bool is_non_op_error = false;     // No op, device or compiled code is known to be involved.
  bool errors_are_prompt = false;   // No device can have delayed an op's error.
  // Lists the fatal op's tensors, if the op raised because they were on different devices.
  std::vector<PlacedTensor> misplaced;
  // Lists the fatal op's tensors, if the op rejected their shapes or dtypes.
  std::vector<RejectedTensor> rejected;
  std::optional<MemoryExhaustion> out_of_memory;
  std::optional<Finding> set_up_problem;
};

// The result points into the capture.
JobEnd examine_job_end(const Capture& capture);

// Returns the runs of Inductor graphs in which the job may have failed, numbered as in
// Op::graph_run.
std::vector<uint32_t> suspect_compiled_runs(const Capture& capture);

}  // namespace torchrepro
