#pragma once

#include <stddef.h>  // NOLINT(modernize-deprecated-headers): C includes this too.
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

// Reads CPython's internal frames, for source_lines.cpp and module_paths.cpp. Their structures
// change with each version, and only C can include them, so frames.c hides them behind `void*`.
// All that differs between versions of Python is there.
#ifdef __cplusplus
extern "C" {
#endif

// The calling thread's innermost frame, and a frame's caller; null at the end. A thread may read
// its own frames without the GIL, since they cannot change while it is inside an op.
void* torchrepro_current_frame(void);
void* torchrepro_calling_frame(void* frame);

// One frame of a walk. `object` is its code object, or a method's `self`.
struct TorchreproPlace {
  const void* object;
  uint64_t place;
};

// Fills in the calling thread's frames, the innermost first, and returns how many. For a frame of
// the code `method`, it mixes in what `generation` says of its `self`.
size_t torchrepro_walk(struct TorchreproPlace* places, size_t capacity, const void* method,
                       uint64_t (*generation)(const void* self));

// A hash of those places, or 0 if there are none. Each op needs this, so it makes no call for an
// ordinary frame. `exception` gets the one that the thread is handling, or null.
uint64_t torchrepro_hash_stack(size_t capacity, const void* method,
                               uint64_t (*generation)(const void* self), const void** exception);

// The frame's code object, and the byte offset of the instruction that it is running.
void* torchrepro_frame_code(void* frame);
int torchrepro_frame_offset(void* frame);

// Borrowed: the frame's globals, and one of its variables, which is null while it has no value.
void* torchrepro_frame_globals(void* frame);
void* torchrepro_frame_local(void* frame, int index);

// Borrowed: the name of a code object's variable, or null after the last; and the function's name,
// with its class where Python keeps that.
void* torchrepro_variable_name(const void* code, int index);
void* torchrepro_function_name(const void* code);

#ifdef __cplusplus
}
#endif
