#include "python/native/frames.h"

#define Py_BUILD_CORE
#include <Python.h>
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#endif

// Skips the frames that the interpreter makes for its own use.
static void* first_real(_PyInterpreterFrame* frame) {
  while (frame != NULL && _PyFrame_IsIncomplete(frame)) frame = frame->previous;
  return frame;
}

void* torchrepro_current_frame(void) {
  if (!Py_IsInitialized()) return NULL;
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  if (thread == NULL) return NULL;
#if PY_VERSION_HEX >= 0x030D0000
  return first_real(thread->current_frame);
#else
  return first_real(thread->cframe->current_frame);
#endif
}

void* torchrepro_calling_frame(void* frame) {
  return first_real(((_PyInterpreterFrame*)frame)->previous);
}

void* torchrepro_frame_code(void* frame) {
#if PY_VERSION_HEX >= 0x030D0000
  return _PyFrame_GetCode((_PyInterpreterFrame*)frame);
#else
  return ((_PyInterpreterFrame*)frame)->f_code;
#endif
}

int torchrepro_frame_offset(void* frame) {
  return _PyInterpreterFrame_LASTI((_PyInterpreterFrame*)frame) * (int)sizeof(_Py_CODEUNIT);
}

void* torchrepro_frame_globals(void* frame) { return ((_PyInterpreterFrame*)frame)->f_globals; }

void* torchrepro_frame_local(void* frame, int index) {
#if PY_VERSION_HEX >= 0x030E0000
  const _PyStackRef local = ((_PyInterpreterFrame*)frame)->localsplus[index];
  if (PyStackRef_IsNull(local) || PyStackRef_IsTaggedInt(local)) return NULL;
  return PyStackRef_AsPyObjectBorrow(local);
#else
  return ((_PyInterpreterFrame*)frame)->localsplus[index];
#endif
}

// A generator has an entry of its own, which is empty unless it is in a handler itself.
void* torchrepro_handled_exception(void) {
  const PyThreadState* thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
  if (thread == NULL) return NULL;
  for (const _PyErr_StackItem* item = thread->exc_info; item != NULL; item = item->previous_item) {
    if (item->exc_value != NULL && item->exc_value != Py_None) return item->exc_value;
  }
  return NULL;
}
