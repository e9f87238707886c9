#include "minimizer/public_errors.h"

#include <algorithm>
#include <span>

namespace torchrepro::minimizer {
namespace {

// clang-format off
constexpr std::string_view kExceptionTypes[] = {
    "ArithmeticError", "AssertionError", "AttributeError", "BrokenPipeError", "ConnectionError",
    "ConnectionResetError", "EOFError", "Exception", "FileNotFoundError", "FloatingPointError",
    "ImportError", "IndexError", "KeyError", "KeyboardInterrupt", "LookupError", "MemoryError",
    "NameError", "NotImplementedError", "OSError", "OverflowError", "RecursionError",
    "RuntimeError", "StopIteration", "SystemError", "SystemExit", "TimeoutError", "TypeError",
    "ValueError", "ZeroDivisionError",
    "torch.AcceleratorError", "torch.OutOfMemoryError", "torch._C._LinAlgError",
    "torch._dynamo.exc.BackendCompilerFailed", "torch._dynamo.exc.TorchRuntimeError",
    "torch._inductor.exc.InductorError", "torch.distributed.DistBackendError",
    "torch.distributed.DistNetworkError", "torch.distributed.DistStoreError"};

// The texts that cudaGetErrorString and cuGetErrorString return.
constexpr std::string_view kCudaErrors[] = {
    "an illegal instruction was encountered", "an illegal memory access was encountered",
    "device-side assert triggered", "hardware stack error", "initialization error",
    "invalid argument", "invalid configuration argument", "invalid device function",
    "invalid device ordinal", "invalid program counter", "invalid resource handle",
    "misaligned address", "no kernel image is available for execution on the device",
    "operation failed due to a previous error during capture",
    "operation not permitted when stream is capturing", "operation not supported",
    "operation not supported on global/shared address space", "out of memory",
    "the launch timed out and was terminated", "too many resources requested for launch",
    "uncorrectable ECC error encountered", "unknown error", "unspecified launch failure"};

// The suffixes of the status codes of cuBLAS, cuDNN and NVIDIA's other libraries.
constexpr std::string_view kStatuses[] = {
    "ALLOC_FAILED", "ARCH_MISMATCH", "BAD_PARAM", "BAD_PARAM_STREAM_MISMATCH", "EXEC_FAILED",
    "EXECUTION_FAILED", "EXECUTION_FAILED_CUBLAS", "EXECUTION_FAILED_CUDA_DRIVER",
    "EXECUTION_FAILED_CUDART", "INSUFFICIENT_RESOURCES", "INTERNAL_ERROR",
    "INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "INTERNAL_ERROR_HOST_ALLOCATION_FAILED",
    "INVALID_SIZE", "INVALID_VALUE", "MAPPING_ERROR", "NOT_INITIALIZED", "NOT_SUPPORTED",
    "SUBLIBRARY_LOADING_FAILED", "SUBLIBRARY_VERSION_MISMATCH", "VERSION_MISMATCH"};

// Errors that have no common prefix.
constexpr std::string_view kWholeErrors[] = {
    "CUDA out of memory", "FIND was unable to find an engine to execute this computation",
    "GET was unable to find an engine to execute this computation",
    "Unable to find a valid cuDNN algorithm to run convolution", "cuDNN Frontend error",
    "std::bad_alloc"};
// clang-format on

// Each row stands for the errors that consist of `prefix` and one of the `suffixes`.
struct ErrorFamily {
  std::string_view prefix;
  std::span<const std::string_view> suffixes;
};

constexpr ErrorFamily kErrorFamilies[] = {{"CUDA error: ", kCudaErrors},
                                          {"CUDA driver error: ", kCudaErrors},
                                          {"Triton Error [CUDA]: ", kCudaErrors},
                                          {"CUDA error: CUBLAS_STATUS_", kStatuses},
                                          {"CUDA error: CUSPARSE_STATUS_", kStatuses},
                                          {"cuDNN error: CUDNN_STATUS_", kStatuses},
                                          {"cuFFT error: CUFFT_", kStatuses},
                                          {"cusolver error: CUSOLVER_STATUS_", kStatuses},
                                          {"CUBLAS_STATUS_", kStatuses},
                                          {"CUDNN_STATUS_", kStatuses},
                                          {"", kWholeErrors}};

}  // namespace

std::string public_exception_type(std::string_view line) {
  const auto* known = std::ranges::find(kExceptionTypes, line.substr(0, line.find(':')));
  return known != std::end(kExceptionTypes) ? std::string(*known) : "";
}

std::string public_library_error(std::string_view text) {
  std::string longest;
  for (const auto& [prefix, suffixes] : kErrorFamilies) {
    for (const std::string_view suffix : suffixes) {
      auto error = std::string(prefix).append(suffix);
      if (error.size() > longest.size() && text.find(error) != std::string_view::npos)
        longest = std::move(error);
    }
  }
  return longest;
}

}  // namespace torchrepro::minimizer
