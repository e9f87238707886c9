#pragma once

#include <cstdint>
#include <string_view>

// Classifies error messages. PyTorch and its libraries distinguish their errors only by wording, so
// error_kind.cpp has the one table of phrases, and all other code works with an ErrorKind. Any
// thread may call these functions.
namespace torchrepro {

// A message may match several kinds, and then the earliest enumerator takes precedence. Captures
// store these numbers.
enum class ErrorKind : uint8_t {
  kOther,
  kChildFailed,  // A launcher passes on the failure of a process that it started.
  kOutOfMemory,  // A device has run out of memory.
  kHostOutOfMemory,
  kDeviceFault,        // A device or its library failed, perhaps because of an earlier op.
  kNoDevice,           // torch could not start CUDA.
  kMisplacedTensor,    // The tensors of one call are on different devices.
  kNeedsHostTensor,    // A call needs a CPU tensor, and was given a device tensor.
  kInternalAssert,     // One of PyTorch's internal assertions failed.
  kLostPeer,           // The connection to another rank broke.
  kPeerTimeout,        // Another rank did not join a collective in time.
  kTerminated,         // The message names SIGTERM.
  kNonFinite,          // The NaN guard of `record --nan` raises this kind of error.
  kLibraryAllocation,  // cuDNN or cuBLAS gave a status that may mean a lack of memory.
  kIllegalAddress,     // A kernel accessed an invalid address, which is a device fault.
};

// Returns the position of the first phrase of this kind in the text, or npos.
size_t find_error_phrase(std::string_view text, ErrorKind kind);

inline bool is_error_of_kind(std::string_view text, ErrorKind kind) {
  return find_error_phrase(text, kind) != std::string_view::npos;
}

// Returns whether a kernel's own check has killed the device, and not a stray access or the
// hardware. torch's advice after every CUDA error mentions "device-side assertions" too.
inline bool is_device_assert(std::string_view text) {
  return text.find("device-side assert triggered") != std::string_view::npos;
}

// Returns whether the error is one that a kernel's own code causes. After any other error, such as
// one of the GPU's memory chips, the kernel that was running is not to blame.
bool is_made_by_kernel(std::string_view text);

// Returns whether CUDA refused to start a kernel, as it does if the grid is too large.
bool is_refused_launch(std::string_view text);

// The errors of autograd's engine and of DistributedDataParallel that have a Cause.
enum class TrainingError : uint8_t {
  kNone,
  kChangedInPlace,
  kSecondBackward,
  kNoGradient,
  kUnusedParameter,
  kParameterReachedTwice,
};

TrainingError training_error_in(std::string_view text);

constexpr bool is_out_of_memory(ErrorKind kind) {
  return kind == ErrorKind::kOutOfMemory || kind == ErrorKind::kHostOutOfMemory;
}

// Returns the first kind that the text matches, or kOther.
ErrorKind kind_of_error(std::string_view text);

}  // namespace torchrepro
