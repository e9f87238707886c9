#include "python/native/leaves.h"

#include <structmember.h>
#include <torch/csrc/autograd/python_variable.h>

#include <algorithm>

#include "python/native/utf8.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

constexpr int kMaxDepth = 7;
constexpr Py_ssize_t kLongestKey = 100;

bool is_list_of_values(py::handle value) {
  if (!PyList_Check(value.ptr()) || items_of(value).empty()) return false;
  const auto items = items_of(value);
  return (is_number(items.front()) && is_number(items.back())) ||
         std::ranges::all_of(items, [](PyObject* item) { return PyUnicode_Check(item); });
}

bool has_key(const py::dict& attributes, const char* key) {
  return PyDict_GetItemString(attributes.ptr(), key) != nullptr;
}

// Returns the `__slots__` attributes of an object as a dict, or null if it has none.
py::object slots_of(py::handle value) {
  py::dict slots;
  for (PyTypeObject* type = Py_TYPE(value.ptr()); PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0;
       type = type->tp_base) {
    for (auto* member = type->tp_members; member != nullptr && member->name != nullptr; ++member) {
      if (member->type != T_OBJECT_EX) continue;
      const auto item = py::reinterpret_steal<py::object>(
          PyMember_GetOne(reinterpret_cast<const char*>(value.ptr()), member));
      PyErr_Clear();
      if (item) slots[member->name] = item;
    }
  }
  return slots.empty() ? py::object() : std::move(slots);
}

// Returns the field names of a named tuple, or an empty span for any other sequence.
std::span<PyObject*> field_names_of(py::handle sequence) {
  static PyObject* const key = PyUnicode_InternFromString("_fields");
  PyObject* names = _PyType_Lookup(Py_TYPE(sequence.ptr()), key);
  return names != nullptr && PyTuple_Check(names) ? items_of(names) : std::span<PyObject*>();
}

// Returns the attributes of a dataclass or a similar holder of data, or null for any other object.
py::object attributes_of(py::handle value, int depth) {
  static PyObject* const is_array = PyUnicode_InternFromString("__array_interface__");
  PyTypeObject* type = Py_TYPE(value.ptr());
  if (PyType_Check(value.ptr()) || _PyType_Lookup(type, is_array) != nullptr) return {};
  if (type->tp_dictoffset == 0) return depth < 2 ? slots_of(value) : py::object();
  auto attributes = py::reinterpret_steal<py::dict>(PyObject_GenericGetDict(value.ptr(), nullptr));
  PyErr_Clear();
  if (!attributes) return {};
  // A PyTorch Geometric graph holds data although it is callable, and nests its tensors deeply.
  const bool is_graph = has_key(attributes, "_store") || has_key(attributes, "_global_store") ||
                        has_key(attributes, "_mapping");
  const bool holds_data = is_graph || (depth < 2 && PyCallable_Check(value.ptr()) == 0);
  return holds_data ? std::move(attributes) : py::object();
}

class Walk {
 public:
  Walk(std::string root, const LeafVisitor& visit) : name_(std::move(root)), visit_(visit) {}

  void enter(py::handle value, int depth) {
    PyObject* object = value.ptr();
    if (depth > kMaxDepth || done_) return;
    const bool is_container = is_sequence(value) || PyDict_Check(object);
    if (is_number(value) || PyUnicode_Check(object) ||
        (!is_container && THPVariable_Check(object)) || PyObject_CheckBuffer(object) != 0 ||
        (depth > 0 && is_list_of_values(value))) {
      done_ = !visit_(value, name_);
      return;
    }
    if (is_sequence(value)) {
      const auto names = field_names_of(value);
      for (size_t i = 0; i < items_of(value).size(); ++i) {
        enter_part(items_of(value)[i], depth + 1, [&] {
          return i < names.size() ? '.' + text_of(names[i]) : '[' + std::to_string(i) + ']';
        });
      }
    } else if (PyDict_Check(object)) {
      for (const auto& [key, item] : py::reinterpret_borrow<py::dict>(value))
        enter_part(item, depth + 1, [&, key = key] { return subscript(key); });
    } else if (const auto attributes = attributes_of(value, depth)) {
      enter_attributes(attributes, depth);
    } else {
      done_ = !visit_(value, name_);
    }
  }

 private:
  static std::string text_of(py::handle key) {
    return PyUnicode_Check(key.ptr()) && PyUnicode_GET_LENGTH(key.ptr()) <= kLongestKey
               ? utf8_of(key.ptr())
               : "...";
  }

  static std::string subscript(py::handle key) {
    if (PyUnicode_Check(key.ptr())) return "[\"" + text_of(key) + "\"]";
    const bool has_safe_repr =
        PyLong_CheckExact(key.ptr()) ||
        (PyTuple_CheckExact(key.ptr()) && std::ranges::all_of(items_of(key), [](PyObject* part) {
           return PyUnicode_CheckExact(part);
         }));
    return has_safe_repr ? '[' + std::string(py::repr(key)) + ']' : "[...]";
  }

  template <typename Name>
  void enter_part(py::handle part, int depth, const Name& name) {
    const size_t length = name_.size();
    if (length > 0) name_ += name();
    enter(part, depth);
    name_.resize(length);
  }

  // Visits an object's attributes. The internal attributes in which a mapping or a graph stores its
  // items are left out of the leaves' names.
  void enter_attributes(py::handle object, int depth) {
    const auto attributes = py::reinterpret_borrow<py::dict>(object);
    const bool is_store = has_key(attributes, "_mapping");
    for (const auto& [key, item] : attributes) {
      const auto name = text_of(key);
      if (is_store) {
        if (name == "_mapping" && PyDict_Check(item.ptr())) enter_attributes(item, depth);
        continue;
      }
      const bool is_hidden = name == "_store" || name == "_global_store" ||
                             name.ends_with("_store_dict") ||
                             (name == "data" && PyDict_Check(item.ptr()));
      enter_part(item, depth + 2, [&] { return is_hidden ? "" : '.' + name; });
    }
  }

  std::string name_;
  const LeafVisitor& visit_;
  bool done_ = false;
};

}  // namespace

py::object local_part_of(py::handle tensor) {
  return THPVariable_CheckExact(tensor.ptr()) ? py::reinterpret_borrow<py::object>(tensor)
                                              : py::getattr(tensor, "_local_tensor", tensor);
}

bool is_number(py::handle value) { return PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()); }

bool is_sequence(py::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

std::span<PyObject*> items_of(py::handle sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()),
          static_cast<size_t>(PySequence_Fast_GET_SIZE(sequence.ptr()))};
}

void for_each_leaf(py::handle value, std::string root, const LeafVisitor& visit, bool is_field) {
  Walk(std::move(root), visit).enter(value, is_field ? 1 : 0);
}

std::vector<NamedTensor> tensors_in(py::handle batch, const std::string& root) {
  std::vector<NamedTensor> tensors;
  for_each_leaf(batch, root, [&](py::handle leaf, const std::string& name) {
    if (THPVariable_Check(leaf.ptr()))
      tensors.push_back({py::reinterpret_borrow<py::object>(leaf), name});
    return tensors.size() < kMaxLeaves;
  });
  return tensors;
}

}  // namespace torchrepro::python
