#pragma once

#include <string>

#include "replayer/engine/bad_element.h"

// What is known about a kernel that faulted in the job, or that CUDA refused to start. A tensor is
// given by its index in `named_tensors_of` the op. Captures store these values: see
// replayer/analysis/serialization.h.
namespace torchrepro {

// The values that one tensor argument held when the kernel began.
struct ValueRange {
  size_t tensor = 0;
  // These two leave out the NaNs, and are absent if nothing else is there.
  std::optional<Number> least;
  std::optional<Number> most;
  int64_t nans = 0;
};

// An access outside a tensor, or a failed assertion, that Triton's interpreter has found.
struct StrayAccess {
  enum class Kind : uint8_t { kRead, kWrite, kUpdate, kAssert };

  Kind kind = Kind::kRead;
  int line = 0;   // The line in TritonKernel::source.
  Shape program;  // The program's place in the grid.
  // The remaining members do not apply to kAssert.
  size_t tensor = 0;
  int64_t element = 0;   // The offset from the tensor's first element.
  int64_t distance = 0;  // The bytes beyond the storage's end, or if negative, before its start.
  // The operation on 32-bit integers whose overflow led outside, as in "16400 * 131072", or empty.
  std::string overflow;
  int overflow_line = 0;
};

// An input element that stands out. With a StrayAccess, an ordinary value in the element's place
// avoids the access. Without one, the element is a NaN, and nothing proves that it is the cause.
struct SuspectElement {
  size_t tensor = 0;
  Shape position;
  Number value;
};

struct KernelFault {
  // Why this op is named.
  enum class Evidence : uint8_t {
    kMarks,          // The device stopped between the marks on either side of the op.
    kRerun,          // The op faulted in the same way when it was run again on a GPU.
    kInterpreter,    // The kernel may have been running, and goes far outside a tensor.
    kRefusedLaunch,  // The op raised the error of a refused launch, and exceeds a grid's limit.
    kFreedMemory,    // The op is part of a CUDA graph, and uses memory that the job has freed.
  };

  Evidence evidence = Evidence::kMarks;
  bool is_examined = false;  // The members below have been filled in.
  std::vector<ValueRange> values;
  std::optional<StrayAccess> access;
  std::optional<SuspectElement> suspect;
  // For a Triton kernel without `access`: how many programs the interpreter has cleared, or why it
  // could not run the kernel.
  int64_t programs_checked = 0;
  std::string not_checked;
};

}  // namespace torchrepro
