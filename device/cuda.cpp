#include "device/cuda.h"

#include <c10/core/DeviceType.h>
#include <dlfcn.h>

#include <filesystem>

namespace torchrepro::device::cuda {
namespace {

// From the CUDA runtime's ABI: cudaSuccess, cudaHostRegisterPortable, cudaStreamCaptureStatusNone.
constexpr int kSuccess = 0;
constexpr unsigned kPortable = 1;
constexpr int kNotCapturing = 0;

template <typename Function>
Function* find(const char* name) {
  // A lookup in a library also searches its dependencies, the runtime among them.
  void* library = ::dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  return library == nullptr ? nullptr : reinterpret_cast<Function*>(::dlsym(library, name));
}

// The runtime keeps the last error for the next check, which would be one of the job's.
bool succeeded(int status) {
  static auto* const clear_error = find<int()>("cudaGetLastError");
  if (status != kSuccess && clear_error != nullptr) clear_error();
  return status == kSuccess;
}

}  // namespace

bool register_host_memory(std::span<std::byte> memory) {
  static auto* const call = find<int(void*, size_t, unsigned)>("cudaHostRegister");
  return call != nullptr && succeeded(call(memory.data(), memory.size(), kPortable));
}

bool is_capturing(void* stream) {
  static auto* const call = find<int(void*, int*)>("cudaStreamIsCapturing");
  int status = kNotCapturing;
  return call != nullptr && (!succeeded(call(stream, &status)) || status != kNotCapturing);
}

void load_torch_kernels() {
  Dl_info c10_library{};
  if (::dladdr(reinterpret_cast<void*>(&c10::get_privateuse1_backend), &c10_library) == 0) return;
  const auto folder = std::filesystem::path(c10_library.dli_fname).parent_path();
  // In the order of `import torch`: the first brings in the libraries that the second opens later.
  for (const char* name : {"libtorch_global_deps.so", "libtorch_cuda.so"}) {
    ::dlopen((folder / name).c_str(), RTLD_LAZY | RTLD_GLOBAL);
  }
}

}  // namespace torchrepro::device::cuda
