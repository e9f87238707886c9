#pragma once

#include <stddef.h>  // NOLINT(modernize-deprecated-headers): C includes this too.
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

// Reads CPython's internal frames for source_lines.cpp and module_paths.cpp, on the thread that
// runs an op. The frame structures change with each version of Python, and only C can include their
// headers, so frames.c hides them behind `void*`. All code that depends on the version of Python is
// in that file.
#ifdef __cplusplus
extern "C" {
#endif

// These return the calling thread's innermost frame, and the caller of a frame, or null if there is
// none. A thread may read its own frames without the GIL, since they cannot change while the thread
// is inside an op.
void* torchrepro_current_frame(void);
void* torchrepro_calling_frame(void* frame);

// Returns the innermost frame of any thread, given its PyThreadState. That thread must stand still.
void* torchrepro_frame_of_thread(const void* thread);

// Identifies one frame. It has the layout of recorder::RawFrame.
struct TorchreproPlace {
  const void* object;  // The frame's code object, or the `self` of a call of `method` (see below).
  uint64_t place;      // The instruction's offset, mixed with whatever else tells frames apart.
};

// Fills `places` with the calling thread's frames, the innermost first, and returns their number. A
// frame that runs the code object `method` is identified by its `self` and by `generation(self)`.
size_t torchrepro_walk(struct TorchreproPlace* places, size_t capacity, const void* method,
                       uint64_t (*generation)(const void* self));

// Returns a hash of the frames that torchrepro_walk would give, or 0 if there are none. Sets
// `exception` to the exception that the thread is handling, or to null. This runs for every op, so
// it makes no function call for an ordinary frame.
uint64_t torchrepro_hash_stack(size_t capacity, const void* method,
                               uint64_t (*generation)(const void* self), const void** exception);

// These return the frame's code object, and the byte offset of its running instruction.
void* torchrepro_frame_code(void* frame);
int torchrepro_frame_offset(void* frame);

// These return borrowed references to the frame's globals and to one of its variables. An unbound
// variable is null.
void* torchrepro_frame_globals(void* frame);
void* torchrepro_frame_local(void* frame, int index);

// Returns a borrowed reference to the name of a code object's variable, or null past the last one.
void* torchrepro_variable_name(const void* code, int index);
// Returns a borrowed reference to the function's name, which includes its class from Python 3.11.
void* torchrepro_function_name(const void* code);

#ifdef __cplusplus
}
#endif
