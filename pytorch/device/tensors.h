#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

// Makes tensors over existing memory, and runs ops that the job must not observe. The recorder uses
// these on the job's threads, and a replay for its storages.
namespace torchrepro::device {

// Hides this thread's ops from autograd, autocast, dispatch modes and the profiler.
class Unobserved {
 private:
  c10::impl::ForceDispatchKeyGuard keys_{c10::default_included_set,
                                         c10::default_excluded_set | c10::autograd_dispatch_keyset};
  at::DisableRecordFunctionGuard profiler_;
};

// A tensor with no elements yet, over this storage. Calls no op.
at::Tensor tensor_over(c10::Storage storage, c10::ScalarType dtype);

// A tensor over memory that someone else owns, and must keep for as long as it is used.
at::Tensor borrow_bytes(const void* memory, int64_t size, c10::Device device);

}  // namespace torchrepro::device
