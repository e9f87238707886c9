#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>

#include "formats/trace.h"

// Turns a recorded op into a boxed call of the same op in the running torch. The Launcher, the
// analyses and the scanner use these functions. Any process may look an op up. Building arguments
// and calling an op may run kernels, so those functions belong in a child process.
namespace torchrepro::replayer {

// Thrown for an op that cannot be called as it was recorded. The op's results are then unknown.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Returns the running torch's op with the recorded name and overload. Throws Unavailable if there
// is none.
c10::OperatorHandle find_op(const Operator& recorded);

bool has_cpu_kernel(const Operator& recorded);

// Supplies the real tensor or device for each recorded one.
struct Binder {
  std::function<at::Tensor(const View&, const Parameter&)> tensor;
  std::function<c10::Device(const Device&)> device;
};

// Returns the op's arguments in the order of the running torch's schema, and checks each against
// its declared type. An argument that the recording torch did not have takes its default value.
// Throws Unavailable if an argument does not fit.
c10::Stack build_arguments(const c10::FunctionSchema& schema, const Operator& recorded,
                           const Op& op, const Binder& binder);

// Calls the op, and leaves its results on the stack. Throws Unavailable if the op has no kernel for
// the device, and passes on any error that the op throws.
void call(const c10::OperatorHandle& op, c10::Stack& stack, c10::Device device);

}  // namespace torchrepro::replayer
