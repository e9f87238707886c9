#pragma once

#include <stddef.h>  // NOLINT(modernize-deprecated-headers): C includes this too.

// CPython's own frame structures, which only C can include and which change with each version.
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

#ifdef __cplusplus
}
#endif
