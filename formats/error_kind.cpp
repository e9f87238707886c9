#include "formats/error_kind.h"

#include <algorithm>

namespace torchrepro {
namespace {

using enum ErrorKind;

struct Phrase {
  ErrorKind kind;
  std::string_view text;
  // Any socket, pipe or download may fail with such a phrase, so the phrase counts only in a text
  // that also names a library of torch.distributed.
  bool needs_distributed_source = false;
};

constexpr std::string_view kDistributedSources[] = {"gloo/transport/", "NCCL", "ProcessGroup",
                                                    "TCPStore", "torch.distributed.Dist"};

// The rows are sorted by kind, so the first row that matches has precedence.
constexpr Phrase kPhrases[] = {
    {kChildFailed, "ProcessRaisedException"},
    {kChildFailed, "ProcessExitedException"},
    {kChildFailed, "ChildFailedError"},
    {kChildFailed, "BrokenProcessPool"},
    {kChildFailed, "TerminatedWorkerError"},

    {kOutOfMemory, "CUDA out of memory"},
    {kOutOfMemory, "out of memory. Tried to allocate"},
    {kOutOfMemory, "error: out of memory"},
    {kOutOfMemory, "]: out of memory"},
    {kOutOfMemory, "OutOfMemoryError"},

    {kHostOutOfMemory, "MemoryError"},
    {kHostOutOfMemory, "can't allocate memory"},
    {kHostOutOfMemory, "std::bad_alloc"},

    {kDeviceFault, "CUDA error"},
    {kDeviceFault, "CUDA driver error"},
    {kDeviceFault, "HIP error"},
    {kDeviceFault, "NCCL error"},
    {kDeviceFault, "Triton Error ["},
    {kDeviceFault, "cuDNN error"},
    {kDeviceFault, "cuDNN Frontend error"},
    {kDeviceFault, "CUDNN_STATUS_"},
    {kDeviceFault, "mha_graph.execute"},
    {kDeviceFault, "mha_graph->execute"},
    {kDeviceFault, "unable to find an engine"},
    {kDeviceFault, "valid cuDNN algorithm"},
    {kDeviceFault, "CUBLAS_STATUS_"},
    {kDeviceFault, "CUSPARSE_STATUS_"},
    {kDeviceFault, "cuFFT error"},
    {kDeviceFault, "cusolver error"},

    {kNoDevice, "NVIDIA driver on your system"},
    {kNoDevice, "CUDA driver initialization failed"},
    {kNoDevice, "Unexpected error from cudaGetDeviceCount"},

    {kMisplacedTensor, "Expected all tensors to be on the same device"},
    {kMisplacedTensor, "(torch.FloatTensor) and weight type (torch.cuda."},
    {kMisplacedTensor, "(torch.cuda.FloatTensor) and weight type (torch.FloatTensor)"},
    {kMisplacedTensor, "(torch.cuda.HalfTensor) and weight type (torch.FloatTensor)"},
    {kMisplacedTensor, "are not at the same device"},
    {kMisplacedTensor, "to have the same device type"},
    {kMisplacedTensor, "either on cpu or on the same device"},

    {kNeedsHostTensor, "should be a 1D CPU int64 tensor, but got 1D cuda"},
    {kNeedsHostTensor, "device type tensor to numpy"},

    {kInternalAssert, "INTERNAL ASSERT FAILED"},

    {kLostPeer, "Connection closed by peer", true},
    {kLostPeer, "Connection reset by peer", true},
    {kLostPeer, "Broken pipe", true},
    {kLostPeer, "remote process exited", true},
    {kLostPeer, "ncclRemoteError"},
    {kLostPeer, "NCCL communicator was aborted"},
    {kLostPeer, "DistNetworkError"},
    {kLostPeer, "DistStoreError"},

    {kPeerTimeout, "Timed out waiting", true},
    {kPeerTimeout, "collective operation timeout"},
    {kPeerTimeout, "pt_nccl_heartbt"},  // The NCCL thread that aborts a waiting rank.

    {kTerminated, "SIGTERM"},

    {kNonFinite, "FloatingPointError"},

    {kLibraryAllocation, "CUBLAS_STATUS_ALLOC_FAILED"},
    {kLibraryAllocation, "_STATUS_NOT_INITIALIZED"},
    {kLibraryAllocation, "CUDNN_STATUS_INTERNAL_ERROR"},
    {kLibraryAllocation, "CUDNN_STATUS_ALLOC_FAILED"},
    {kLibraryAllocation, "unable to find an engine"},
    {kLibraryAllocation, "valid cuDNN algorithm"},

    {kIllegalAddress, "illegal memory access"},
    {kIllegalAddress, "misaligned address"},
};
static_assert(std::ranges::is_sorted(kPhrases, {}, &Phrase::kind));

bool has_any_of(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases, [&](std::string_view phrase) {
    return text.find(phrase) != std::string_view::npos;
  });
}

size_t find_phrase(std::string_view text, const Phrase& phrase) {
  const auto is_named = [&](std::string_view source) {
    return text.find(source) != std::string_view::npos;
  };
  if (phrase.needs_distributed_source && std::ranges::none_of(kDistributedSources, is_named))
    return std::string_view::npos;
  return text.find(phrase.text);
}

}  // namespace

size_t find_error_phrase(std::string_view text, ErrorKind kind) {
  size_t first = std::string_view::npos;
  for (const auto& phrase : kPhrases) {
    if (phrase.kind == kind) first = std::min(first, find_phrase(text, phrase));
  }
  return first;
}

bool is_made_by_kernel(std::string_view text) {
  return is_device_assert(text) || is_error_of_kind(text, kIllegalAddress) ||
         has_any_of(text, {"an illegal instruction", "unspecified launch failure",
                           "invalid program counter", "hardware stack error",
                           "operation not supported on global/shared address space"});
}

bool is_refused_launch(std::string_view text) {
  return has_any_of(text, {"invalid configuration argument", "CUDA error: invalid argument",
                           "[CUDA]: invalid argument"});
}

TrainingError training_error_in(std::string_view text) {
  constexpr std::pair<TrainingError, std::string_view> kTrainingPhrases[] = {
      {TrainingError::kChangedInPlace, "gradient computation has been modified by an inplace"},
      {TrainingError::kSecondBackward, "Trying to backward through the graph a second time"},
      {TrainingError::kNoGradient, "of tensors does not require grad and does not have a grad_fn"},
      {TrainingError::kUnusedParameter, "Expected to have finished reduction in the prior"},
      {TrainingError::kParameterReachedTwice, "Expected to mark a variable ready only once"}};
  for (const auto& [error, phrase] : kTrainingPhrases) {
    if (has_any_of(text, {phrase})) return error;
  }
  return TrainingError::kNone;
}

ErrorKind kind_of_error(std::string_view text) {
  for (const auto& phrase : kPhrases) {
    if (find_phrase(text, phrase) != std::string_view::npos) return phrase.kind;
  }
  return kOther;
}

}  // namespace torchrepro
