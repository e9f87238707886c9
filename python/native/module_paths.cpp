#include "python/native/module_paths.h"

#include <algorithm>
#include <optional>

#include "python/native/frames.h"
#include "python/native/module_identity.h"
#include "python/native/module_index.h"
#include "python/native/utf8.h"

namespace torchrepro::python {

const PyCodeObject* module_call_code = nullptr;

namespace {

PyTypeObject* module_type = nullptr;

bool is_module(PyObject* object) {
  return object != nullptr && PyObject_TypeCheck(object, module_type);
}

template <typename Visit>
void for_each_named(PyObject* dict, const Visit& visit) {
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0;
       dict != nullptr && PyDict_Check(dict) && PyDict_Next(dict, &at, &name, &value) != 0;) {
    if (PyUnicode_Check(name) && is_module(value)) visit(name, value);
  }
}

template <typename Visit>
void for_each_variable(void* frame, const Visit& visit) {
  const void* code = torchrepro_frame_code(frame);
  for (int i = 0; void* name = torchrepro_variable_name(code, i); ++i) {
    auto* value = static_cast<PyObject*>(torchrepro_frame_local(frame, i));
    if (value != nullptr && PyCell_Check(value)) value = PyCell_GET(value);
    if (is_module(value)) visit(static_cast<PyObject*>(name), value);
  }
  for_each_named(static_cast<PyObject*>(torchrepro_frame_globals(frame)), visit);
}

// Returns a path to the module from a variable on the stack, or else the module's class name. Among
// the variables whose models contain the module, it prefers the longest path, then a descriptive
// name, then the outermost frame, whose variable the user has most likely named.
std::string path_from_a_variable(void* frame, PyObject* module) {
  std::string best = Py_TYPE(module)->tp_name;
  std::pair<ptrdiff_t, bool> best_rank{-1, false};
  for (; frame != nullptr; frame = torchrepro_calling_frame(frame)) {
    for_each_variable(frame, [&](PyObject* variable, PyObject* root) {
      const auto path = path_within(root, module);
      const auto name = utf8_of(variable);
      const bool is_descriptive = name != "self" && !name.starts_with('_');
      const std::pair rank(path ? std::ranges::count(*path, '.') : -2, is_descriptive);
      if (rank < best_rank) return;
      best_rank = rank;
      best = (is_descriptive ? name : Py_TYPE(root)->tp_name) + *path;
    });
  }
  return best;
}

}  // namespace

void register_module_type(PyObject* type, PyObject* call_code) {
  module_type = reinterpret_cast<PyTypeObject*>(type);
  module_call_code = reinterpret_cast<const PyCodeObject*>(call_code);
}

std::string module_path(void* frame) {
  auto* module = static_cast<PyObject*>(torchrepro_frame_local(frame, 0));
  if (!is_module(module)) return "";
  void* outer = torchrepro_calling_frame(frame);
  while (outer != nullptr && torchrepro_frame_code(outer) != module_call_code)
    outer = torchrepro_calling_frame(outer);
  auto* enclosing =
      static_cast<PyObject*>(outer != nullptr ? torchrepro_frame_local(outer, 0) : nullptr);
  const auto within = is_module(enclosing) ? path_within(enclosing, module) : std::nullopt;
  auto path = within ? *within : path_from_a_variable(frame, module);
  // A bare class name is correct for any module of that class, so a reused address does no harm.
  if (path != Py_TYPE(module)->tp_name) watch_for_free(module);
  return path;
}

}  // namespace torchrepro::python
