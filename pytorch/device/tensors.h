#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

// Makes tensors over existing memory, and runs ops that the job must not observe. The recorder uses
// these on the job's threads, and a replay uses them for its storages.
namespace torchrepro::device {

// While this guard lives, it hides this thread's ops from autograd, autocast, dispatch modes and
// the profiler.
class Unobserved {
 private:
  c10::impl::ForceDispatchKeyGuard keys_{c10::default_included_set,
                                         c10::default_excluded_set | c10::autograd_dispatch_keyset};
  at::DisableRecordFunctionGuard profiler_;
};

// Returns an empty tensor on this storage, without calling an op. The caller then sets its sizes.
at::Tensor tensor_over(c10::Storage storage, c10::ScalarType dtype);

// Returns a uint8 tensor over memory that it does not own. The memory must outlive the tensor's
// use.
at::Tensor borrow_bytes(const void* memory, int64_t size, c10::Device device);

}  // namespace torchrepro::device
