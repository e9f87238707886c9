#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>

#include "formats/trace.h"

// Turns a recorded op into a boxed call of this torch's op, for the Launcher and the analyses. Any
// process may look an op up. Building arguments and calling may run kernels, and so belong in a
// child process.
namespace torchrepro::replayer {

// An op that cannot be called as it was recorded. Its results are then unknown.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// This torch's op of that name. Throws Unavailable.
c10::OperatorHandle find_op(const Operator& recorded);

bool has_cpu_kernel(const Operator& recorded);

// Where an op's tensors and devices come from.
struct Binder {
  std::function<at::Tensor(const View&, const Parameter&)> tensor;
  std::function<c10::Device(const Device&)> device;
};

// The arguments in the order of this torch's schema, each checked against its type. An argument
// that the recorded torch did not have takes its default. Throws Unavailable.
c10::Stack build_arguments(const c10::FunctionSchema& schema, const Operator& recorded,
                           const Op& op, const Binder& binder);

// Throws Unavailable, or what the op throws.
void call(const c10::OperatorHandle& op, c10::Stack& stack, c10::Device device);

}  // namespace torchrepro::replayer
