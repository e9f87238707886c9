#pragma once

#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/Stream.h>
#include <dlfcn.h>
#include <torch/version.h>

#include <array>
#include <cstdint>

// Hides the differences between the C++ interfaces of the supported torch releases. Only pytorch/
// includes this header and compat_precision.h. Any thread may call these functions.
namespace torchrepro::compat {

// The kinds of CUDA op that each have a separate TF32 setting.
enum class Tf32Op : uint8_t { kMatmul, kConvolution, kRnn };

#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 10

constexpr const char* kCudaBackend = "cuda";
constexpr std::array kTf32Ops = {"matmul", "conv", "rnn"};
constexpr const char* kTf32 = "tf32";
constexpr const char* kIeee = "ieee";

#else

constexpr auto kCudaBackend = at::Float32Backend::CUDA;
constexpr std::array kTf32Ops = {at::Float32Op::MATMUL, at::Float32Op::CONV, at::Float32Op::RNN};
constexpr auto kTf32 = at::Float32Precision::TF32;
constexpr auto kIeee = at::Float32Precision::IEEE;

#endif

inline bool uses_tf32(const at::Context& context, Tf32Op op) {
  return context.float32Precision(kCudaBackend, kTf32Ops[static_cast<size_t>(op)]) == kTf32;
}

inline void set_tf32(at::Context& context, Tf32Op op, bool on) {
  context.setFloat32Precision(kCudaBackend, kTf32Ops[static_cast<size_t>(op)], on ? kTf32 : kIeee);
}

// Looks up a function in one of torch's CUDA libraries, or in a library that it depends on. The
// library must be loaded already. Throws c10::Error if the function is not found.
template <typename Function>
Function* cuda_function(const char* library, const char* name) {
  void* loaded = ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void* function = loaded != nullptr ? ::dlsym(loaded, name) : nullptr;
  TORCH_CHECK(function != nullptr, "cannot find ", name, " in ", library);
  return reinterpret_cast<Function*>(function);
}

// Returns the cudaStream_t of a CUDA stream.
template <typename Stream = c10::Stream>
void* native_handle(const Stream& stream) {
  if constexpr (requires { stream.native_handle(); }) {
    return stream.native_handle();
  } else {
    // Call c10::cuda::CUDAStream::stream(). A c10::Stream can serve as `this`, because it is that
    // class's only member.
    static auto* const handle_of =
        cuda_function<void*(const Stream*)>("libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv");
    return handle_of(&stream);
  }
}

// Returns the version of the cuDNN that is loaded, which may differ from the version that torch was
// compiled with.
template <typename Hooks = at::CUDAHooksInterface>
int64_t loaded_cudnn_version(const Hooks& hooks) {
  if constexpr (requires { hooks.versionRuntimeCuDNN(); }) {
    return hooks.versionRuntimeCuDNN();
  } else {
    return static_cast<int64_t>(cuda_function<size_t()>("libtorch_cuda.so", "cudnnGetVersion")());
  }
}

}  // namespace torchrepro::compat
