#include "python/native/source_lines.h"

#include <c10/util/ScopeExit.h>

#include "base/python_source.h"
#include "formats/facts.h"
#include "python/native/frames.h"
#include "python/native/line_tables.h"
#include "python/native/module_identity.h"
#include "python/native/module_paths.h"
#include "python/native/utf8.h"

namespace torchrepro::python {
namespace {

[[gnu::hot]] recorder::RawStack identify(size_t most_frames) {
  const void* exception = nullptr;
  const uint64_t hash =
      torchrepro_hash_stack(most_frames, module_call_code, module_generation, &exception);
  return {hash, identity_of_exception(static_cast<const PyObject*>(exception))};
}

size_t walk(recorder::RawFrame* frames, size_t capacity) {
  static_assert(sizeof(recorder::RawFrame) == sizeof(TorchreproPlace));
  return torchrepro_walk(reinterpret_cast<TorchreproPlace*>(frames), capacity, module_call_code,
                         module_generation);
}

PyObject* generated_code_reader = nullptr;

// Returns the user's source lines behind a frame of code that FX generated. The first variable of
// such a frame is its GraphModule. `line` counts from the function's `def`.
std::vector<recorder::SourceLine> lines_behind(void* frame, int line) {
  auto* graph_module = static_cast<PyObject*>(torchrepro_frame_local(frame, 0));
  if (generated_code_reader == nullptr || graph_module == nullptr) return {};
  PyObject* list = PyObject_CallFunction(generated_code_reader, "Oi", graph_module, line);
  if (list == nullptr) {
    PyErr_Clear();
    return {};
  }
  const auto release = c10::make_scope_exit([&] { Py_DECREF(list); });
  return source_lines_in(list);
}

std::vector<recorder::SourceLine> describe(size_t depth) {
  void* frame = torchrepro_current_frame();
  for (; depth > 0; --depth) frame = torchrepro_calling_frame(frame);
  auto* code = static_cast<PyCodeObject*>(torchrepro_frame_code(frame));
  const int offset = torchrepro_frame_offset(frame);
  auto* function = static_cast<PyObject*>(torchrepro_function_name(code));
  recorder::SourceLine source{utf8_of(code->co_filename), utf8_of(function)};
  if (!is_long(code)) source.line = PyCode_Addr2Line(code, offset);
  const bool is_cell = source.file.starts_with("<ipython-input-") ||
                       source.file.find("/ipykernel_") != std::string::npos;
  const bool is_generated = is_generated_by_fx(source.file);
  if (!is_cell && !is_generated && code != module_call_code && !is_long(code)) return {source};
  // This takes the GIL only once for each call site, on a thread that held it just before the op.
  const auto gil = PyGILState_Ensure();
  const auto release = c10::make_scope_exit([&] { PyGILState_Release(gil); });
  if (is_long(code)) source.line = line_in_long_code(code, offset);
  if (is_cell) source.text = statement_in_cell(code->co_filename, source.line);
  if (code == module_call_code) source.module = module_path(frame);
  auto lines = is_generated ? lines_behind(frame, source.line - code->co_firstlineno)
                            : std::vector<recorder::SourceLine>();
  lines.insert(lines.begin(), std::move(source));
  return lines;
}

std::string& standard_library() {
  static auto& folder = *new std::string;
  return folder;
}

size_t own_code_depth(size_t most) {
  void* frame = torchrepro_current_frame();
  for (size_t depth = 0; depth < most; ++depth, frame = torchrepro_calling_frame(frame)) {
    const auto* code = static_cast<const PyCodeObject*>(torchrepro_frame_code(frame));
    if (!is_installed(utf8_of(code->co_filename), standard_library())) return depth;
  }
  return 0;
}

}  // namespace

std::vector<recorder::SourceLine> source_lines_in(PyObject* list) {
  std::vector<recorder::SourceLine> lines;
  for (Py_ssize_t i = 0; i < PyList_Size(list); ++i) {
    PyObject* file = nullptr;
    PyObject* function = nullptr;
    PyObject* module = nullptr;
    int line = 0;
    if (PyArg_ParseTuple(PyList_GetItem(list, i), "UUiU", &file, &function, &line, &module) == 0)
      break;
    lines.push_back({utf8_of(file), utf8_of(function), line, "", utf8_of(module)});
  }
  PyErr_Clear();
  return lines;
}

void read_generated_code_with(PyObject* reader) { generated_code_reader = reader; }

uint64_t identity_of_exception(const PyObject* exception) {
  if (exception == nullptr || exception == Py_None) return 0;
  return reinterpret_cast<uintptr_t>(exception) * 31 +
         reinterpret_cast<uintptr_t>(exception->ob_type);
}

recorder::FrameSource frame_source(const Facts& facts) {
  const auto folder = facts.find(std::string(facts::kStandardLibrary));
  if (standard_library().empty() && folder != facts.end()) standard_library() = folder->second;
  return {identify, walk, describe, own_code_depth};
}

}  // namespace torchrepro::python
