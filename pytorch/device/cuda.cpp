#include "pytorch/device/cuda.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <regex>
#include <set>
#include <stdexcept>

#include "formats/facts.h"
#include "pytorch/compat.h"

namespace torchrepro::device::cuda {
namespace {

// These constants are part of the CUDA runtime's ABI, and do not change between releases.
constexpr int kSuccess = 0;
constexpr unsigned kPortable = 1;
constexpr unsigned kNonBlockingStream = 1;
constexpr int kDeviceToHost = 2;
constexpr int kNotCapturing = 0;
constexpr int kRelaxedCaptureMode = 2;
constexpr int kErrorImplicitCapture = 906;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

// Returns a function of the CUDA runtime that torch has loaded, or null.
template <typename Function>
Function* find(const char* name) {
  // A lookup in a library also searches its dependencies, the runtime among them.
  void* library = ::dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library != nullptr) return reinterpret_cast<Function*>(::dlsym(library, name));
  // A torch that was built or packaged in another way has loaded the runtime globally.
  if (!at::detail::getCUDAHooks().hasCUDART()) return nullptr;
  return reinterpret_cast<Function*>(::dlsym(RTLD_DEFAULT, name));
}

// Returns true for cudaSuccess. After a failure it clears the runtime's last error, which the job's
// next error check would otherwise report.
bool succeeded(int status) {
  static auto* const clear_error = find<int()>("cudaGetLastError");
  if (status != kSuccess && clear_error != nullptr) clear_error();
  return status == kSuccess;
}

template <typename... Arguments>
bool call(const char* name, Arguments... arguments) {
  auto* function = find<int(Arguments...)>(name);
  return function != nullptr && succeeded(function(arguments...));
}

void exchange_capture_mode(int& mode) {
  static auto* const exchange = find<int(int*)>("cudaThreadExchangeStreamCaptureMode");
  if (exchange != nullptr) succeeded(exchange(&mode));
}

std::optional<size_t> free_bytes(int gpu) {
  try {
    const c10::DeviceGuard guard(c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(gpu)));
    if (size_t free = 0, total = 0; call("cudaMemGetInfo", &free, &total)) return free;
    return std::nullopt;
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

// NVRTC opens its library of built-ins by bare name, but NVIDIA's wheels put it in a folder that
// the dynamic loader does not search. NVRTC finds the library if it is loaded already.
void load_nvrtc_builtins(const std::filesystem::path& nvidia_wheels) {
  namespace fs = std::filesystem;
  std::error_code absent;
  for (const auto& wheel : fs::directory_iterator(nvidia_wheels, absent)) {
    for (const auto& file : fs::directory_iterator(wheel.path() / "lib", absent)) {
      if (file.path().filename().string().starts_with("libnvrtc-builtins.so."))
        ::dlopen(file.path().c_str(), RTLD_LAZY);
    }
  }
}

// Returns the folders from which this process has loaded cuDNN libraries, joined by ":".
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

RelaxedCaptureMode::RelaxedCaptureMode() : mode_(kRelaxedCaptureMode) {
  exchange_capture_mode(mode_);
}

RelaxedCaptureMode::~RelaxedCaptureMode() { exchange_capture_mode(mode_); }

void* driver_function(const char* name) {
  static void* const driver = ::dlopen("libcuda.so.1", RTLD_LAZY);
  return driver != nullptr ? ::dlsym(driver, name) : nullptr;
}

bool is_unmapped(const void* address) {
  constexpr int kNotFound = 500;
  static auto* const find_range = reinterpret_cast<int (*)(uint64_t*, size_t*, const void*)>(
      driver_function("cuMemGetAddressRange_v2"));
  return find_range != nullptr && find_range(nullptr, nullptr, address) == kNotFound;
}

bool register_host_memory(std::span<std::byte> memory) {
  if (find<void()>("cudaHostRegister") == nullptr) {
    throw std::runtime_error(
        "this torch has a device `cuda`, but NVIDIA's CUDA runtime was not found in the process. "
        "ROCm is not supported.");
  }
  const RelaxedCaptureMode relaxed_capture;
  return call("cudaHostRegister", static_cast<void*>(memory.data()), memory.size(), kPortable);
}

std::byte* allocate(size_t size) {
  const RelaxedCaptureMode relaxed_capture;
  void* memory = nullptr;
  return call("cudaMalloc", &memory, size) ? static_cast<std::byte*>(memory) : nullptr;
}

bool copy_on_new_stream(std::span<std::byte> to, const void* from) {
  const RelaxedCaptureMode relaxed_capture;
  void* stream = nullptr;
  if (!call("cudaStreamCreateWithFlags", &stream, kNonBlockingStream)) return false;
  const bool copied = call("cudaMemcpyAsync", static_cast<void*>(to.data()), from, to.size(),
                           kDeviceToHost, stream) &&
                      call("cudaStreamSynchronize", stream);
  call("cudaStreamDestroy", stream);
  return copied;
}

bool is_capturing(void* stream) {
  static auto* const query = find<int(void*, int*)>("cudaStreamIsCapturing");
  if (query == nullptr) return false;
  int status = kNotCapturing;
  const int error = query(stream, &status);
  // Any other error comes from an earlier launch.
  return succeeded(error) ? status != kNotCapturing : error == kErrorImplicitCapture;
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

Facts identify(std::optional<int> gpu) {
  Facts all;
  int number = 0;
  if (!call("cudaDriverGetVersion", &number)) return all;
  all.emplace(facts::kCudaDriver, std::to_string(number));
  if (int minor = 0; gpu && call("cudaDeviceGetAttribute", &number, kCapabilityMajor, *gpu) &&
                     call("cudaDeviceGetAttribute", &minor, kCapabilityMinor, *gpu)) {
    all.emplace(facts::kGpuCapability, std::to_string(10 * number + minor));
    // cudaDeviceProp starts with the name. The buffer is oversized, because the struct grows with
    // each release.
    alignas(16) std::array<char, 8192> properties{};
    const RelaxedCaptureMode relaxed_capture;
    if (call("cudaGetDeviceProperties_v2", properties.data(), *gpu) ||
        call("cudaGetDeviceProperties", properties.data(), *gpu)) {
      all.emplace(facts::kGpu, properties.data());
    }
  }
  return all;
}

Facts describe(std::optional<int> gpu) {
  Facts all = identify(gpu);
  if (all.empty()) return all;
  const auto put = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) all[std::string(key)] = value;
  };
  const auto& hooks = at::detail::getCUDAHooks();
  put(facts::kCudaRuntime, std::to_string(hooks.versionCUDART()));
  if (gpu && all.contains(facts::kGpuCapability)) {
    const RelaxedCaptureMode relaxed_capture;
    if (const auto free = free_bytes(*gpu)) put(facts::kGpuFreeBytes, std::to_string(*free));
  }
  put(facts::kCudnnFolders, cudnn_folders());
  if (hooks.compiledWithCuDNN()) {
    put(facts::kCudnnBuilt, std::to_string(hooks.versionCuDNN()));
    put(facts::kCudnnLoaded, std::to_string(compat::loaded_cudnn_version(hooks)));
  }
  try {
    put(facts::kCudaArchitectures, architectures_in(hooks.showConfig()));
  } catch (const c10::Error&) {
    return all;  // showConfig also queries the driver, and throws if no driver works.
  }
  return all;
}

void load_torch_kernels() {
  Dl_info c10_library{};
  if (::dladdr(reinterpret_cast<void*>(&c10::get_privateuse1_backend), &c10_library) == 0) return;
  const auto folder = std::filesystem::path(c10_library.dli_fname).parent_path();
  // Load them in the order of `import torch`. The first library loads the dependencies that the
  // second opens later.
  for (const char* name : {"libtorch_global_deps.so", "libtorch_cuda.so"}) {
    ::dlopen((folder / name).c_str(), RTLD_LAZY | RTLD_GLOBAL);
  }
  load_nvrtc_builtins(folder / "../../nvidia");
}

}  // namespace torchrepro::device::cuda
