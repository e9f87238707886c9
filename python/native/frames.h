#pragma once

#include <stddef.h>  // NOLINT(modernize-deprecated-headers): C includes this too.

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

// Borrowed: the exception that the calling thread is handling, or null. Needs no GIL either.
void* torchrepro_handled_exception(void);

#ifdef __cplusplus
}
#endif
