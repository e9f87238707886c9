// The functions with which Python code stands in for a kernel that is not ATen's.
// python/simcuda_kernels.py calls them.
#include <dlfcn.h>

#include <filesystem>
#include <utility>

#include "api.h"
#include "foreign_kernels.h"
#include "memory.h"
#include "queue.h"

using namespace simcuda;

void simcuda::load_python_side() {
  using Task = int (*)(void*);
  const auto add_pending_call =
      reinterpret_cast<int (*)(Task, void*)>(::dlsym(RTLD_DEFAULT, "Py_AddPendingCall"));
  const auto is_running = reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  if (add_pending_call == nullptr || is_running() == 0) return;
  // The caller may not hold the GIL, so the main thread runs the code before its next instruction.
  const Task load = [](void*) {
    Dl_info self{};
    ::dladdr(reinterpret_cast<void*>(&load_python_side), &self);
    const auto path = std::filesystem::path(self.dli_fname).replace_filename("simcuda_start.py");
    const auto code = "exec(open(r'''" + path.string() + "''').read(), {'FOLDER': r'''" +
                      path.parent_path().string() + "'''})";
    reinterpret_cast<int (*)(const char*)>(::dlsym(RTLD_DEFAULT, "PyRun_SimpleString"))(
        code.c_str());
    return 0;
  };
  add_pending_call(load, nullptr);
}

extern "C" {

// Launches a kernel whose work is done by `work`. A result other than 0 is the kernel's fault.
cudaError_t simcuda_launch(cudaStream_t handle, int (*work)()) {
  Stream* stream = nullptr;
  const cudaError_t error = call(__func__, Needs::kContext, [&] {
    OpActivity activity;
    OpActivity* const caller = std::exchange(current_op(), &activity);
    const auto restore = std::shared_ptr<void>(nullptr, [=](void*) { current_op() = caller; });
    launch(*(stream = &stream_of(handle)));
  });
  if (error != cudaSuccess) return error;
  return compute(*stream, [work] {
    if (const int fault = work()) throw Fault{static_cast<cudaError_t>(fault), ""};
  });
}

// Finds the allocation that holds a device address: its start, its size and the place of its bytes.
// Returns false if there is none.
bool simcuda_find_block(const void* address, uint64_t* found) {
  const std::lock_guard lock(runtime_mutex());
  const Block* block = overlapping(address);
  if (block == nullptr || !block->accessible) return false;
  found[0] = reinterpret_cast<uint64_t>(block->start);
  found[1] = block->size;
  found[2] = reinterpret_cast<uint64_t>(block->bytes);
  return true;
}
}
