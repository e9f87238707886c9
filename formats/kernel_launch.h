#pragma once

#include "formats/trace.h"

// Describes kernels that a job launches without going through PyTorch's dispatcher: an Inductor
// graph, a CUDA graph or a Triton kernel.
//
// The recorder stores each launch as one op of the operator kKernelLaunchOperator. The collector
// replaces the launch of a graph by the graph's ops where it can. A launch that stays in the trace
// is *opaque*: its arguments are known, but not its ops. A replay can run only a trusted Triton
// kernel.
//
// Code that reads a capture calls `launch_of`, and never inspects the stored arguments. The
// functions keep no state, so any thread may call them.
namespace torchrepro {

// The name of the operator under which journals and captures store a launch.
constexpr std::string_view kKernelLaunchOperator = "torchrepro::compiled";

// How a Triton kernel was called.
struct TritonCall {
  int64_t kernel = 0;  // The number of the kernel's source in the capture.
  // Holds one value for each of the kernel's parameters. A text is a Python expression, and is
  // empty for an object that cannot be written as one.
  Value::List arguments;
  Shape storage_bytes;  // For each tensor among the arguments, the size of its whole storage.
  Shape grid;           // Holds three sizes, or none if the grid is not known.
};

struct KernelLaunch {
  LaunchKind kind = LaunchKind::kInductorGraph;
  // Names the launch for users, as in "the Triton kernel softmax". The description may contain
  // names from the job's code.
  std::string description;
  // The tensors and numbers that were passed to the kernels.
  Value::List inputs;
  Value::List written;  // The inputs that the kernels may have written to.
  // The results of a Triton launch are its tensors that the kernel may have written to, in order.
  TritonCall triton;
};

// Returns whether the operator or the op is a stored kernel launch.
bool is_opaque_launch(const Operator& op);
bool is_opaque_launch(const Capture& capture, const Op& op);

// Returns the launch that the op stores, or nothing if the op is not a launch.
std::optional<KernelLaunch> launch_of(const Capture& capture, const Op& op);

// Returns the source of the launch's Triton kernel, or null if the capture has none that fits the
// call.
const TritonKernel* triton_kernel_of(const Capture& capture, const KernelLaunch& launch);

bool is_triton_launch(const Capture& capture, const Op& op);

// Returns the parameters and the arguments of the op, or of its Triton kernel.
std::pair<std::vector<Parameter>, Value::List> call_of(const Capture& capture, const Op& op);

// One tensor among the arguments of an op or of a Triton kernel.
struct NamedTensor {
  std::string name;  // "weight", "tensors[2]"
  View view;
  size_t argument = 0;  // The argument's index in the call.
  bool is_written = false;
};

std::vector<NamedTensor> named_tensors_of(const Capture& capture, const Op& op);

// Returns the operator with which a capture stores a launch.
Operator kernel_launch_operator();
// Returns the arguments with which a capture stores the launch. `launch_of` is the inverse.
std::vector<Value> arguments_of(KernelLaunch launch);

}  // namespace torchrepro
