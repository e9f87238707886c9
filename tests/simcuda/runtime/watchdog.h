// The runtime's lock for calls that may reach a device fault, and the abort that SIMCUDA_ABORT asks
// for. NCCL's watchdog holds no lock of the driver when it aborts, so a handler of SIGABRT can make
// CUDA calls. The abort therefore comes when the thread's outermost call has released the lock.
#pragma once

#include <cuda_runtime_api.h>

namespace simcuda {

class CallLock {
 public:
  CallLock();
  CallLock(const CallLock&) = delete;
  CallLock& operator=(const CallLock&) = delete;
  ~CallLock();
};

// Sets the sticky error. The caller holds a CallLock. No queue drains afterwards, so a process
// calls this function only once.
void kill_devices(cudaError_t error);

}  // namespace simcuda
