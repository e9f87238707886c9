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
constexpr size_t kMaxIndexed = 8;

// Returns the cached index for `object`, and calls `make` if there is none. The cache keeps the
// object alive, so that no other object can take its address.
template <typename Make>
const auto& index_of(PyObject* object, const Make& make) {
  using Entry = std::pair<py::object, decltype(make())>;
  static auto& latest = *new std::deque<Entry>;  // Never destroyed, since Python shuts down first.
  for (const auto& [known, index] : latest) {
    if (known.ptr() == object) return index;
  }
  if (latest.size() == kMaxIndexed) latest.pop_front();
  return latest.emplace_back(py::reinterpret_borrow<py::object>(object), make()).second;
}

// Consecutive instructions that belong to one source line.
struct LineRange {
  int end;   // The offset after the last instruction.
  int line;  // Relative to the code object's first line.
};

std::vector<LineRange> line_ranges_of(PyCodeObject* code) {
  // Turn garbage collection off, since it could run the job's finalizers.
  const auto restore = c10::make_scope_exit([collects = PyGC_Disable()] {
    if (collects != 0) PyGC_Enable();
  });
  std::vector<LineRange> ranges;
  for (const auto item : py::handle(reinterpret_cast<PyObject*>(code)).attr("co_lines")()) {
    const auto fields = py::reinterpret_borrow<py::tuple>(item);
    const int line = fields[2].is_none() ? 0 : fields[2].cast<int>() - code->co_firstlineno;
    ranges.push_back({fields[1].cast<int>(), line});
  }
  return ranges;
}

// Returns a borrowed reference to linecache's list of the file's lines, or null.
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
  const auto& ranges = index_of(code->co_linetable, [&] { return line_ranges_of(code); });
  const auto found = std::ranges::upper_bound(ranges, offset, {}, &LineRange::end);
  return code->co_firstlineno + (found != ranges.end() ? found->line : 0);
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
