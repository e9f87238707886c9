#pragma once

#include "formats/trace.h"

// Kernels that bypass PyTorch's dispatcher: an Inductor graph, a CUDA graph or a Triton kernel. The
// collector replaces a graph's launch by the graph's ops where it can. A launch that stays in the
// trace is called opaque: its arguments are known, but a replay cannot run it.
namespace torchrepro {

// The name of the operator under which journals and captures store a launch.
constexpr std::string_view kKernelLaunchOperator = "torchrepro::compiled";

struct KernelLaunch {
  LaunchKind kind = LaunchKind::kInductorGraph;
  std::string description;  // For users: "the Triton kernel softmax". It may hold the job's text.
  Value::List inputs;
  Value::List written;  // The inputs that the kernels may have written to.
};

bool is_opaque_launch(const Operator& op);
bool is_opaque_launch(const Capture& capture, const Op& op);

// Returns the launch that this entry of the trace stands for, or nothing for any other op.
std::optional<KernelLaunch> launch_of(const Capture& capture, const Op& op);

// The operator and the arguments with which a capture stores a launch.
Operator kernel_launch_operator();
std::vector<Value> arguments_of(KernelLaunch launch);

}  // namespace torchrepro
