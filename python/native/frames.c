#include "python/native/frames.h"

#define Py_BUILD_CORE
#include <Python.h>

#if PY_VERSION_HEX < 0x030B0000

// Python 3.10 has a frame object for each call, and keeps variable names in three tuples.
#include <frameobject.h>

typedef PyFrameObject Frame;

static void* innermost_frame(const PyThreadState* thread) { return thread->frame; }

void* torchrepro_calling_frame(void* frame) { return ((Frame*)frame)->f_back; }

int torchrepro_frame_offset(void* frame) {
  return ((Frame*)frame)->f_lasti * (int)sizeof(_Py_CODEUNIT);
}

void* torchrepro_frame_local(void* frame, int index) {
  return ((Frame*)frame)->f_localsplus[index];
}

void* torchrepro_variable_name(const void* code_object, int index) {
  const PyCodeObject* code = code_object;
  PyObject* lists[] = {code->co_varnames, code->co_cellvars, code->co_freevars};
  for (int i = 0; i < 3; ++i) {
    if (index < PyTuple_GET_SIZE(lists[i])) return PyTuple_GET_ITEM(lists[i], index);
    index -= (int)PyTuple_GET_SIZE(lists[i]);
  }
  return NULL;
}

void* torchrepro_function_name(const void* code) { return ((const PyCodeObject*)code)->co_name; }

#else

#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#endif

typedef _PyInterpreterFrame Frame;

// Skips the incomplete frames that the interpreter makes for its own use.
static void* first_real(Frame* frame) {
  while (frame != NULL && _PyFrame_IsIncomplete(frame)) frame = frame->previous;
  return frame;
}

static void* innermost_frame(const PyThreadState* thread) {
#if PY_VERSION_HEX >= 0x030D0000
  return first_real(thread->current_frame);
#else
  return first_real(thread->cframe->current_frame);
#endif
}

void* torchrepro_calling_frame(void* frame) { return first_real(((Frame*)frame)->previous); }

int torchrepro_frame_offset(void* frame) {
  return _PyInterpreterFrame_LASTI((Frame*)frame) * (int)sizeof(_Py_CODEUNIT);
}

void* torchrepro_frame_local(void* frame, int index) {
#if PY_VERSION_HEX >= 0x030E0000
  const _PyStackRef local = ((Frame*)frame)->localsplus[index];
  if (PyStackRef_IsNull(local) || PyStackRef_IsTaggedInt(local)) return NULL;
  return PyStackRef_AsPyObjectBorrow(local);
#else
  return ((Frame*)frame)->localsplus[index];
#endif
}

void* torchrepro_variable_name(const void* code, int index) {
  PyObject* names = ((const PyCodeObject*)code)->co_localsplusnames;
  return index < PyTuple_GET_SIZE(names) ? PyTuple_GET_ITEM(names, index) : NULL;
}

void* torchrepro_function_name(const void* code) {
  return ((const PyCodeObject*)code)->co_qualname;
}

#endif

static const PyThreadState* this_thread(void) {
  return Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
}

void* torchrepro_current_frame(void) {
  const PyThreadState* thread = this_thread();
  return thread != NULL ? innermost_frame(thread) : NULL;
}

void* torchrepro_frame_of_thread(const void* thread) { return innermost_frame(thread); }

void* torchrepro_frame_code(void* frame) {
#if PY_VERSION_HEX >= 0x030D0000
  return _PyFrame_GetCode((Frame*)frame);
#else
  return ((Frame*)frame)->f_code;
#endif
}

void* torchrepro_frame_globals(void* frame) { return ((Frame*)frame)->f_globals; }

// Returns the exception that the thread is handling. Each running generator has a separate entry in
// the chain, which is empty unless the generator itself is in a handler.
static const void* handled_exception(const PyThreadState* thread) {
  for (const _PyErr_StackItem* item = thread->exc_info; item != NULL; item = item->previous_item) {
    if (item->exc_value != NULL && item->exc_value != Py_None) return item->exc_value;
  }
  return NULL;
}

static struct TorchreproPlace place_of(void* frame, const void* method,
                                       uint64_t (*generation)(const void* self)) {
  const PyCodeObject* code = torchrepro_frame_code(frame);
  // A new code object may reuse the address of a freed one, so mix in some of its fields.
  const uint64_t identity =
      ((uintptr_t)code->co_filename * 31 + (uintptr_t)code->co_linetable) / 8 +
      code->co_firstlineno;
  struct TorchreproPlace place = {code, identity << 32U | (uint32_t)torchrepro_frame_offset(frame)};
  const void* self = code == method ? torchrepro_frame_local(frame, 0) : NULL;
  if (self != NULL) {
    place.object = self;
    place.place += generation(self) << 32U;
  }
  return place;
}

size_t torchrepro_walk(struct TorchreproPlace* places, size_t capacity, const void* method,
                       uint64_t (*generation)(const void* self)) {
  size_t count = 0;
  for (void* frame = torchrepro_current_frame(); frame != NULL && count < capacity;
       frame = torchrepro_calling_frame(frame)) {
    places[count++] = place_of(frame, method, generation);
  }
  return count;
}

__attribute__((hot, flatten)) uint64_t
torchrepro_hash_stack(size_t capacity, const void* method, uint64_t (*generation)(const void* self),
                      const void** exception) {
  const PyThreadState* thread = this_thread();
  *exception = thread != NULL ? handled_exception(thread) : NULL;
  uint64_t hash = 0;
  for (void* frame = thread != NULL ? innermost_frame(thread) : NULL; frame != NULL && capacity > 0;
       frame = torchrepro_calling_frame(frame), --capacity) {
    const struct TorchreproPlace place = place_of(frame, method, generation);
    // A general hash function takes several times as many instructions. No product depends on the
    // frame before, so the CPU overlaps the frames. `capacity` makes the order of the frames count.
    const __uint128_t product =
        (__uint128_t)((uintptr_t)place.object ^ 0x9e3779b185ebca87U ^ capacity << 48U) *
        (place.place ^ 0xc2b2ae3d27d4eb4fU);
    hash += (uint64_t)product ^ (uint64_t)(product >> 64U);
  }
  return hash;
}
