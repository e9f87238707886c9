#include "python/native/source_lines.h"

#include <Python.h>
#include <c10/util/ScopeExit.h>

#include "base/python_source.h"
#include "python/native/frames.h"
#include "python/native/module_identity.h"
#include "python/native/module_paths.h"
#include "python/native/utf8.h"

namespace torchrepro::python {
namespace {

size_t walk(recorder::RawFrame* frames, size_t capacity) {
  size_t count = 0;
  for (void* frame = torchrepro_current_frame(); frame != nullptr && count < capacity;
       frame = torchrepro_calling_frame(frame)) {
    const auto* code = static_cast<const PyCodeObject*>(torchrepro_frame_code(frame));
    // A new code object may reuse a freed one's address, so more of its fields are mixed in.
    uint64_t identity = (reinterpret_cast<uintptr_t>(code->co_filename) * 31 +
                         reinterpret_cast<uintptr_t>(code->co_linetable)) /
                            8 +
                        code->co_firstlineno;
    const void* module = code == module_call_code ? torchrepro_frame_local(frame, 0) : nullptr;
    if (module != nullptr) identity += module_generation(static_cast<const PyObject*>(module));
    frames[count++] = {module != nullptr ? module : code,
                       identity << 32U | static_cast<uint32_t>(torchrepro_frame_offset(frame))};
  }
  return count;
}

// IPython and doctest leave the source of what they run in linecache. Needs the GIL.
std::string cached_statement(PyObject* file, int line) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), "linecache");
  PyObject* cache = module != nullptr && PyModule_Check(module)
                        ? PyDict_GetItemString(PyModule_GetDict(module), "cache")
                        : nullptr;
  PyObject* entry = cache != nullptr && PyDict_Check(cache) ? PyDict_GetItem(cache, file) : nullptr;
  if (entry == nullptr || !PyTuple_Check(entry) || PyTuple_GET_SIZE(entry) != 4) return "";
  PyObject* lines = PyTuple_GET_ITEM(entry, 2);
  if (!PyList_Check(lines)) return "";
  std::vector<std::string> texts;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(lines); ++i) {
    PyObject* text = PyList_GET_ITEM(lines, i);
    texts.push_back(PyUnicode_Check(text) ? utf8_of(text) : "");
  }
  return PythonSource(texts).statement_at(line);
}

recorder::SourceLine describe(size_t depth) {
  void* frame = torchrepro_current_frame();
  for (; depth > 0; --depth) frame = torchrepro_calling_frame(frame);
  auto* code = static_cast<PyCodeObject*>(torchrepro_frame_code(frame));
  recorder::SourceLine source{utf8_of(code->co_filename), utf8_of(code->co_qualname),
                              PyCode_Addr2Line(code, torchrepro_frame_offset(frame))};
  const bool is_cell = source.file.starts_with("<ipython-input-") ||
                       source.file.find("/ipykernel_") != std::string::npos;
  if (!is_cell && code != module_call_code) return source;
  // The GIL is taken only once for each call site, by a thread that held it just before the op.
  const auto gil = PyGILState_Ensure();
  const auto release = c10::make_scope_exit([&] { PyGILState_Release(gil); });
  if (is_cell) {
    source.text = cached_statement(code->co_filename, source.line);
  } else {
    source.module = module_path(frame);
  }
  return source;
}

}  // namespace

recorder::FrameSource frame_source() { return {walk, describe}; }

}  // namespace torchrepro::python
