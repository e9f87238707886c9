#include "device/cuda.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/DeviceType.h>
#include <dlfcn.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <regex>
#include <set>

#include "formats/facts.h"

namespace torchrepro::device::cuda {
namespace {

// From the CUDA runtime's ABI, which keeps them across releases.
constexpr int kSuccess = 0;
constexpr unsigned kPortable = 1;
constexpr int kNotCapturing = 0;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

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

std::string cudnn_folders() {
  std::set<std::string> folders;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const size_t name = line.rfind("/libcudnn");
    if (name != std::string::npos)
      folders.insert(line.substr(line.find('/'), name - line.find('/')));
  }
  std::string joined;
  for (const auto& folder : folders) joined += (joined.empty() ? "" : ":") + folder;
  return joined;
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

std::string architectures_in(const std::string& build_description) {
  static const std::regex target(R"(code=\[?((sm|compute)_\d+[af]?)(,(compute_\d+[af]?))?)");
  std::string targets;
  for (std::sregex_iterator match(build_description.begin(), build_description.end(), target), end;
       match != end; ++match) {
    for (const int part : {1, 4}) {
      if ((*match)[part].matched) targets += (targets.empty() ? "" : " ") + match->str(part);
    }
  }
  return targets;
}

std::map<std::string, std::string, std::less<>> describe(int device) {
  std::map<std::string, std::string, std::less<>> all;
  const auto put = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) all[std::string(key)] = value;
  };
  const auto call = [](const char* name, auto... arguments) {
    auto* function = find<int(decltype(arguments)...)>(name);
    return function != nullptr && succeeded(function(arguments...));
  };
  int number = 0;
  if (!call("cudaDriverGetVersion", &number)) return all;
  put(facts::kCudaDriver, std::to_string(number));
  const auto& hooks = at::detail::getCUDAHooks();
  put(facts::kCudaRuntime, std::to_string(hooks.versionCUDART()));
  if (int minor = 0; call("cudaDeviceGetAttribute", &number, kCapabilityMajor, device) &&
                     call("cudaDeviceGetAttribute", &minor, kCapabilityMinor, device)) {
    put(facts::kGpuCapability, std::to_string(10 * number + minor));
  }
  // cudaDeviceProp starts with the name, and grows with each release.
  alignas(16) std::array<char, 8192> properties{};
  if (call("cudaGetDeviceProperties_v2", properties.data(), device) ||
      call("cudaGetDeviceProperties", properties.data(), device)) {
    put(facts::kGpu, properties.data());
  }
  if (size_t free = 0, total = 0;
      call("cudaSetDevice", device) && call("cudaMemGetInfo", &free, &total)) {
    put(facts::kGpuFreeBytes, std::to_string(free));
  }
  put(facts::kCudnnFolders, cudnn_folders());
  if (hooks.compiledWithCuDNN()) {
    put(facts::kCudnnBuilt, std::to_string(hooks.versionCuDNN()));
    put(facts::kCudnnLoaded, std::to_string(hooks.versionRuntimeCuDNN()));
  }
  try {
    put(facts::kCudaArchitectures, architectures_in(hooks.showConfig()));
  } catch (const c10::Error&) {
    return all;  // It asks the driver too, and there is none that works.
  }
  return all;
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
