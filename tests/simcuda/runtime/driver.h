// What the functions of the driver API share. Any thread may call them.
#pragma once

#include <cuda.h>

#include "api.h"

namespace simcuda {

// Runs the body as `call` does, with three differences. The driver must have been started. The
// thread's last error stays as it is. `Needs::kContext` creates no context, and fails if the thread
// has no current one.
CUresult driver_call(const char* name, Needs needs, const std::function<void()>& body);

inline char* as_pointer(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

inline CUdeviceptr as_address(const char* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace simcuda
