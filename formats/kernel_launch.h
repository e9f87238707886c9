#pragma once

#include "formats/trace.h"

// Describes kernels that a job launches without going through PyTorch's dispatcher: an Inductor
// graph, a CUDA graph or a Triton kernel.
//
// The recorder stores each launch as one op of the operator kKernelLaunchOperator. The collector
// replaces the launch of a graph by the graph's ops where it can. A launch that stays in the trace
// is *opaque*: its arguments are known, but a replay cannot run it.
//
// Code that reads a capture calls `launch_of`, and never inspects the stored arguments. The
// functions keep no state, so any thread may call them.
namespace torchrepro {

// The name of the operator under which journals and captures store a launch.
constexpr std::string_view kKernelLaunchOperator = "torchrepro::compiled";

struct KernelLaunch {
  LaunchKind kind = LaunchKind::kInductorGraph;
  // Names the launch for users, as in "the Triton kernel softmax". The description may contain
  // names from the job's code.
  std::string description;
  // The tensors and numbers that were passed to the kernels.
  Value::List inputs;
  Value::List written;  // The inputs that the kernels may have written to.
};

// Returns whether the operator or the op is a stored kernel launch.
bool is_opaque_launch(const Operator& op);
bool is_opaque_launch(const Capture& capture, const Op& op);

// Returns the launch that the op stores, or nothing if the op is not a launch.
std::optional<KernelLaunch> launch_of(const Capture& capture, const Op& op);

// Returns the operator with which a capture stores a launch.
Operator kernel_launch_operator();
// Returns the arguments with which a capture stores the launch. `launch_of` is the inverse.
std::vector<Value> arguments_of(KernelLaunch launch);

}  // namespace torchrepro
