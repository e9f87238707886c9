#pragma once

#include <cstdint>
#include <string_view>

// The one table of error texts. PyTorch and its libraries tell their errors apart only by wording,
// so all other code asks here and then works with the kind. The numbers are stored in captures.
namespace torchrepro {

// A text may have several kinds. Those that come first take precedence.
enum class ErrorKind : uint8_t {
  kOther,
  kChildFailed,  // A launcher passes on the failure of a process that it started.
  kOutOfMemory,  // On a device.
  kHostOutOfMemory,
  kDeviceFault,        // From a device or its libraries, and so perhaps caused by an earlier op.
  kNoDevice,           // torch could not start CUDA.
  kMisplacedTensor,    // The tensors of one call are on different devices.
  kNeedsHostTensor,    // A call was given a device's tensor where it needs one on the CPU.
  kInternalAssert,     // PyTorch found a bug of its own.
  kLostPeer,           // The connection to another rank broke.
  kPeerTimeout,        // Another rank did not join a collective in time.
  kTerminated,         // It names SIGTERM.
  kNonFinite,          // What `record --nan` raises.
  kLibraryAllocation,  // A status that cuDNN or cuBLAS gives, among other reasons, for no memory.
  kIllegalAddress,     // A device fault from a kernel that reached outside its memory.
};

// Where the first phrase of this kind starts in the text, or npos.
size_t find_error_phrase(std::string_view text, ErrorKind kind);

inline bool is_error_of_kind(std::string_view text, ErrorKind kind) {
  return find_error_phrase(text, kind) != std::string_view::npos;
}

constexpr bool is_out_of_memory(ErrorKind kind) {
  return kind == ErrorKind::kOutOfMemory || kind == ErrorKind::kHostOutOfMemory;
}

// The first kind that the text has.
ErrorKind kind_of_error(std::string_view text);

}  // namespace torchrepro
