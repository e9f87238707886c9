#include "python/native/line_tables.h"

#include <c10/util/ScopeExit.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <deque>

#include "base/python_source.h"
#include "python/native/utf8.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

constexpr Py_ssize_t kLongTable = 4096;
constexpr size_t kMostIndexed = 8;

// The index that was made from this object, which is kept alive so that its address stays its own.
template <typename Make>
const auto& index_of(PyObject* object, const Make& make) {
  using Entry = std::pair<py::object, decltype(make())>;
  static auto& latest = *new std::deque<Entry>;  // Not destroyed, since Python ends before that.
  for (const auto& [known, index] : latest) {
    if (known.ptr() == object) return index;
  }
  if (latest.size() == kMostIndexed) latest.pop_front();
  return latest.emplace_back(py::reinterpret_borrow<py::object>(object), make()).second;
}

struct Stretch {
  int end;   // The offset after its last instruction.
  int line;  // From the code's first line.
};

std::vector<Stretch> stretches_of(PyCodeObject* code) {
  // A collection could run the job's finalizers.
  const auto restore = c10::make_scope_exit([collects = PyGC_Disable()] {
    if (collects != 0) PyGC_Enable();
  });
  std::vector<Stretch> stretches;
  for (const auto item : py::handle(reinterpret_cast<PyObject*>(code)).attr("co_lines")()) {
    const auto fields = py::reinterpret_borrow<py::tuple>(item);
    const int line = fields[2].is_none() ? 0 : fields[2].cast<int>() - code->co_firstlineno;
    stretches.push_back({fields[1].cast<int>(), line});
  }
  return stretches;
}

PyObject* cached_lines(PyObject* file) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), "linecache");
  PyObject* cache = module != nullptr && PyModule_Check(module)
                        ? PyDict_GetItemString(PyModule_GetDict(module), "cache")
                        : nullptr;
  PyObject* entry = cache != nullptr && PyDict_Check(cache) ? PyDict_GetItem(cache, file) : nullptr;
  if (entry == nullptr || !PyTuple_Check(entry) || PyTuple_GET_SIZE(entry) != 4) return nullptr;
  PyObject* lines = PyTuple_GET_ITEM(entry, 2);
  return PyList_Check(lines) ? lines : nullptr;
}

}  // namespace

bool is_long(const PyCodeObject* code) { return PyBytes_GET_SIZE(code->co_linetable) > kLongTable; }

int line_in_long_code(PyCodeObject* code, int offset) {
  const auto& stretches = index_of(code->co_linetable, [&] { return stretches_of(code); });
  const auto found = std::ranges::upper_bound(stretches, offset, {}, &Stretch::end);
  return code->co_firstlineno + (found != stretches.end() ? found->line : 0);
}

std::string statement_in_cell(PyObject* file, int line) {
  PyObject* lines = cached_lines(file);
  if (lines == nullptr) return "";
  const auto read = [&] {
    std::vector<std::string> texts;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(lines); ++i) {
      PyObject* text = PyList_GET_ITEM(lines, i);
      texts.push_back(PyUnicode_Check(text) ? utf8_of(text) : "");
    }
    return PythonSource(std::move(texts));
  };
  return index_of(lines, read).statement_at(line);
}

}  // namespace torchrepro::python
