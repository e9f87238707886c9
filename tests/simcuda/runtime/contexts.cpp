// The primary context of each device, and the context that is current on each thread.
#include <array>
#include <string>
#include <vector>

#include "driver.h"
#include "ledger.h"

using namespace simcuda;

namespace {

// A context lives while the program has retained it. The runtime never releases a context.
struct Context {
  int retained = 0;
  bool used_by_runtime = false;
};

struct Binding {
  int device = 0;
  bool is_current = false;
};

std::array<Context, kMostDevices> contexts;
thread_local Binding binding;
thread_local std::vector<Binding> pushed_bindings;

// A context's handle is its device's number, plus one.
CUcontext handle_of(int device) { return reinterpret_cast<CUcontext>(intptr_t{device} + 1); }

Binding binding_to(CUcontext context) {
  const intptr_t device = reinterpret_cast<intptr_t>(context) - 1;
  require(device >= 0 && device < device_count() && has_context(static_cast<int>(device)),
          cudaErrorDeviceUninitialized);
  return {static_cast<int>(device), true};
}

void create_if_absent(int device) {
  if (has_context(device)) return;
  charge_context(gpu_of(device));
  count("context_on_" + std::to_string(device));
}

}  // namespace

int simcuda::current_device() { return binding.device; }

bool simcuda::has_current_context() { return binding.is_current && has_context(binding.device); }

bool simcuda::has_context(int device) {
  return contexts[device].used_by_runtime || contexts[device].retained > 0;
}

void simcuda::create_context(int device) {
  create_if_absent(device);
  contexts[device].used_by_runtime = true;
}

void simcuda::use_device(int device) {
  create_context(device);
  binding = {device, true};
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return driver_call(__func__, Needs::kDriver, [&] {
    require_device(device);
    *flags = 0;
    *active = has_context(device);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return driver_call(__func__, Needs::kDriver, [&] {
    require_device(device);
    require(has_context(device) || sticky_error() == cudaSuccess, sticky_error());
    create_if_absent(device);
    ++contexts[device].retained;
    *context = handle_of(device);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return driver_call(__func__, Needs::kDriver, [&] {
    require_device(device);
    require(contexts[device].retained > 0, cudaErrorDeviceUninitialized);
    --contexts[device].retained;
    if (!has_context(device)) refund_context(gpu_of(device));
  });
}

// Unlike CUDA's, this function also gives a context to a thread that has not made it current.
// Otherwise torch would warn when cuBLAS is the first to run on a thread.
CUresult cuCtxGetCurrent(CUcontext* context) {
  return driver_call(__func__, Needs::kDriver, [&] {
    *context = has_context(binding.device) ? handle_of(binding.device) : nullptr;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return driver_call(__func__, Needs::kDriver,
                     [&] { binding = context != nullptr ? binding_to(context) : Binding{}; });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return driver_call(__func__, Needs::kDriver, [&] {
    const Binding next = binding_to(context);
    pushed_bindings.push_back(binding);
    binding = next;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return driver_call(__func__, Needs::kDriver, [&] {
    require(binding.is_current, cudaErrorDeviceUninitialized);
    if (context != nullptr) *context = handle_of(binding.device);
    binding = pushed_bindings.empty() ? Binding{} : pushed_bindings.back();
    if (!pushed_bindings.empty()) pushed_bindings.pop_back();
  });
}
