#include "python/native/composite_calls.h"

#include <torch/csrc/jit/python/pybind_utils.h>

#include <set>

#include "python/native/interception.h"
#include "python/native/source_lines.h"
#include "pytorch/ops/names.h"
#include "pytorch/ops/python_checks.h"
#include "recorder/interception/argument_errors.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

// Converts Python arguments to an op's arguments. Returns nullopt if they do not fit the schema.
std::optional<torch::jit::Stack> arguments_for(const c10::FunctionSchema& schema,
                                               const py::tuple& given, const py::dict& keywords) {
  // The Python bindings say `input` where most schemas say `self`.
  py::dict named;
  for (const auto [key, value] : keywords) {
    const bool is_self = key.equal(py::str("input")) && !schema.argumentIndexWithName("input");
    named[is_self ? py::str("self") : py::str(key)] = value;
  }
  try {
    return torch::jit::createStackForSchema(schema, py::args(given), py::kwargs(named),
                                            std::nullopt);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void note_argument_error(const char* name, PyObject* self, PyObject* positional, PyObject* keywords,
                         const std::string& message) {
  const auto rest = py::reinterpret_borrow<py::tuple>(positional);
  const bool is_method = self != nullptr && THPVariable_Check(self);
  std::vector<py::tuple> spellings = {rest};
  // A method also takes a list of sizes as separate arguments, as in `x.reshape(2, 3)`.
  if (is_method) {
    const auto first = py::make_tuple(py::handle(self));
    spellings = {first + rest, first + py::make_tuple(rest)};
  }
  const auto named = keywords != nullptr ? py::reinterpret_borrow<py::dict>(keywords) : py::dict();
  for (const auto& given : spellings) {
    for (const auto& op : recorder::composite_overloads(name)) {
      if (auto arguments = arguments_for(op.schema(), given, named))
        return recorder::note_argument_error(op, std::move(*arguments), message);
    }
  }
}

struct Original {
  const char* name;
  PyCFunctionWithKeywords function;
};

// A C function has no closure, so each patched binding needs a separate instance of `listen`.
constexpr size_t kMaxFunctions = 1024;
std::array<Original, kMaxFunctions> originals;

// Calls the binding, and enters the op in the trace if it raised an error that no hooked op did.
[[gnu::noinline]] PyObject* call_original(PyObject* self, PyObject* positional, PyObject* keywords,
                                          const Original& original) {
  const uint64_t errors = recorder::errors_on_this_thread();
  PyObject* result = original.function(self, positional, keywords);
  if (result != nullptr || !recorder::is_recording() || recorder::errors_on_this_thread() != errors)
    return result;
  // Ignore other errors. A TypeError, for example, comes from the argument parser and not the op.
  if (PyErr_ExceptionMatches(PyExc_RuntimeError) == 0 &&
      PyErr_ExceptionMatches(PyExc_ValueError) == 0 &&
      PyErr_ExceptionMatches(PyExc_IndexError) == 0) {
    return nullptr;
  }
  py::error_scope raised;
  PyErr_NormalizeException(&raised.type, &raised.value, &raised.trace);
  try {
    note_argument_error(original.name, self, positional, keywords, py::str(raised.value));
  } catch (const std::exception&) {
    PyErr_Clear();  // Discard our error. `raised` restores the job's error.
  }
  return nullptr;
}

template <size_t Index>
PyObject* listen(PyObject* self, PyObject* positional, PyObject* keywords) {
  return call_original(self, positional, keywords, originals[Index]);
}

constexpr auto kListeners = []<size_t... Indices>(std::index_sequence<Indices...>) {
  return std::array<PyCFunctionWithKeywords, kMaxFunctions>{listen<Indices>...};
}(std::make_index_sequence<kMaxFunctions>());

}  // namespace

void listen_for_argument_errors(const py::list& functions) {
  static std::set<const PyMethodDef*> listened;
  const auto all_names = recorder::composite_op_names();
  const std::set<std::string_view> names(all_names.begin(), all_names.end());
  for (const auto function : functions) {
    PyMethodDef* definition = definition_of(function.ptr());
    if (definition == nullptr ||
        (definition->ml_flags & ~METH_STATIC) != (METH_VARARGS | METH_KEYWORDS) ||
        !names.contains(definition->ml_name) || listened.size() == kMaxFunctions ||
        !listened.insert(definition).second) {
      continue;
    }
    const size_t index = listened.size() - 1;
    originals.at(index) = {definition->ml_name,
                           cast_function<PyCFunctionWithKeywords>(definition->ml_meth)};
    definition->ml_meth = cast_function<PyCFunction>(kListeners.at(index));
  }
}

void note_python_argument_error(const std::string& op, const py::tuple& arguments,
                                const std::string& message, const py::list& stack) {
  const size_t dot = std::min(op.find('.'), op.size());
  const auto handle = c10::Dispatcher::singleton().findSchema(
      {std::string(ops::kAtenPrefix) + op.substr(0, dot), op.substr(std::min(dot + 1, op.size()))});
  auto bound = handle ? arguments_for(handle->schema(), arguments, py::dict()) : std::nullopt;
  if (!handle || !bound || ops::python_argument_error(handle->schema(), *bound) != message) return;
  const auto lines = source_lines_in(stack.ptr());
  recorder::note_argument_error(*handle, std::move(*bound), message, &lines);
}

}  // namespace torchrepro::python
