#include "python/samples/description.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/autograd/python_variable.h>
#include <xxhash.h>

#include <algorithm>

#include "base/text.h"
#include "formats/dtype.h"
#include "python/native/leaves.h"
#include "python/native/utf8.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using scanner::FieldLayout;

constexpr Py_ssize_t kLongestText = 80;
constexpr Py_ssize_t kLongestPath = 1000;
constexpr Py_ssize_t kLongestError = 200;
constexpr size_t kMaxFields = 8;
constexpr size_t kMaxFiles = 4;
constexpr size_t kMaxDifferences = 3;
constexpr size_t kMaxWords = 12;

// Returns the printable start of `str(value)`, with "..." if the text was cut.
std::string start_of(py::handle value, Py_ssize_t length = kLongestText) {
  const py::str text(value);
  const auto start = py::reinterpret_steal<py::object>(PyUnicode_Substring(text.ptr(), 0, length));
  return printable(utf8_of(start.ptr())) + (PyUnicode_GET_LENGTH(text.ptr()) > length ? "..." : "");
}

std::string type_of(py::handle value) {
  return value.is_none() ? "None" : start_of(py::type::handle_of(value).attr("__name__"));
}

Shape shape_of(py::handle sizes) {
  Shape shape;
  for (const auto size : sizes) shape.push_back(size.cast<int64_t>());
  return shape;
}

bool is_text(py::handle leaf) {
  return PyUnicode_Check(leaf.ptr()) ||
         (PyList_Check(leaf.ptr()) && PyUnicode_Check(items_of(leaf).front()));
}

FieldLayout layout_of_leaf(py::handle leaf, const std::string& name) {
  FieldLayout field{printable(name), type_of(leaf)};
  if (THPVariable_Check(leaf.ptr())) {
    const auto& tensor = THPVariable_Unpack(leaf.ptr());
    const auto dtype = dtype_from_code(static_cast<int64_t>(tensor.scalar_type()));
    if (dtype) field.type = info(*dtype).name;
    if (!tensor.is_nested()) field.sizes = tensor.sizes().vec();
  } else if (PyList_Check(leaf.ptr())) {
    const auto items = items_of(leaf);
    const auto real =
        std::ranges::find_if(items, [](PyObject* item) { return PyFloat_Check(item); });
    field.type = "list of " + type_of(real != items.end() ? *real : items.front());
    field.sizes = {std::ssize(items)};
  } else if (PyUnicode_Check(leaf.ptr()) || PyBytes_Check(leaf.ptr())) {
    field.sizes = {static_cast<int64_t>(py::len(leaf))};
    field.is_text = true;
  } else if (py::hasattr(leaf, "dtype") && py::hasattr(leaf, "shape")) {
    field.type = start_of(leaf.attr("dtype"));
    field.sizes = shape_of(leaf.attr("shape"));
  } else if (py::hasattr(leaf, "getbands")) {  // A PIL image.
    field.type = start_of(leaf.attr("mode")) + " image";
    field.sizes = shape_of(leaf.attr("size"));
  }
  return field;
}

std::string quoted(py::handle leaf) {
  if (PyUnicode_Check(leaf.ptr())) return '"' + start_of(leaf) + '"';
  const py::list words = leaf[py::slice(0, kMaxWords, 1)];
  return start_of(py::repr(words)) + (py::len(leaf) > kMaxWords ? "..." : "");
}

// Appends the sample's fields. Short values come first, since they identify a sample best.
void add_fields(py::handle sample, std::vector<SampleField>& fields) {
  std::vector<SampleField> large;
  const auto add = [&](py::handle leaf, const std::string& name) {
    const auto [field_name, type, sizes, text] = layout_of_leaf(leaf, name);
    if (is_text(leaf)) {
      fields.push_back({field_name, quoted(leaf)});
    } else if (is_number(leaf) || leaf.is_none()) {
      fields.push_back({field_name, start_of(leaf)});
    } else if (sizes.empty() && py::hasattr(leaf, "item")) {
      fields.push_back({field_name, start_of(leaf.attr("item")())});
    } else {
      large.push_back(
          {field_name, sizes.empty() ? type : fmt::format("{}[{}]", type, fmt::join(sizes, ", "))});
    }
    return fields.size() + large.size() < kMaxLeaves;
  };
  for_each_leaf(sample, "sample", add, PyList_Check(sample.ptr()));
  fields.insert(fields.end(), large.begin(), large.end());
}

}  // namespace

scanner::SampleLayout layout_of(py::handle sample) {
  scanner::SampleLayout layout;
  const auto add = [&](py::handle leaf, const std::string& name) {
    layout.push_back(layout_of_leaf(leaf, name));
    return layout.size() < kMaxLeaves;
  };
  for_each_leaf(sample, "sample", add, PyList_Check(sample.ptr()));
  return layout;
}

uint64_t fingerprint_of(py::handle sample) {
  py::object largest;
  int64_t most_elements = 1;
  const auto consider = [&](py::handle leaf, const std::string& name) {
    if (const int64_t count = element_count(layout_of_leaf(leaf, name).sizes);
        count > most_elements) {
      most_elements = count;
      largest = py::reinterpret_borrow<py::object>(leaf);
    }
    return true;
  };
  for_each_leaf(sample, "", consider, PyList_Check(sample.ptr()));
  if (!largest) return 0;
  if (THPVariable_Check(largest.ptr())) {
    const auto& tensor = THPVariable_Unpack(largest.ptr());
    if (!tensor.is_cpu() || tensor.layout() != at::kStrided) return 0;
    const auto packed = tensor.contiguous();
    return XXH3_64bits(packed.const_data_ptr(), packed.nbytes());
  }
  const auto bytes = py::hasattr(largest, "tobytes") ? largest.attr("tobytes")().cast<std::string>()
                                                     : utf8_of(py::repr(largest).ptr());
  return XXH3_64bits(bytes.data(), bytes.size());
}

SampleDescription describe_sample(int64_t index, py::handle fetched) {
  SampleDescription sample{.index = index,
                           .part = start_of(fetched.attr("part")),
                           .class_name = start_of(fetched.attr("class_name"))};
  for (const auto file : fetched.attr("files")) {
    if (sample.files.size() < kMaxFiles) sample.files.push_back(start_of(file, kLongestPath));
  }
  if (const py::object error = fetched.attr("error"); error.is_none()) {
    add_fields(fetched.attr("sample"), sample.fields);
  } else {
    sample.error = describe_error(error);
  }
  // If the sample has neither files nor text, show the texts that it was made from.
  const auto is_quoted = [](const SampleField& field) { return field.text.starts_with('"'); };
  if (sample.files.empty() && std::ranges::none_of(sample.fields, is_quoted)) {
    std::vector<SampleField> texts;
    const auto add = [&](py::handle leaf, const std::string& name) {
      if (is_text(leaf) && py::len(leaf) > 0) {
        auto text = quoted(leaf);
        if (std::ranges::count(texts, text, &SampleField::text) == 0)
          texts.push_back({printable(name), std::move(text)});
      }
      return texts.size() < kMaxFields / 2;
    };
    for (const auto& [name, value] : fetched.attr("inputs").cast<py::dict>()) {
      if (texts.size() < kMaxFields / 2)
        for_each_leaf(value, start_of(name), add, /*is_field=*/true);
    }
    sample.fields.insert(sample.fields.begin(), texts.begin(), texts.end());
  }
  if (sample.fields.size() > kMaxFields) sample.fields.resize(kMaxFields);
  return sample;
}

std::string describe_error(py::handle error) {
  return type_of(error) + ": " +
         start_of(py::str(error).attr("strip")().attr("partition")("\n")[py::int_(0)],
                  kLongestError);
}

std::string describe_differences(const std::vector<scanner::Difference>& differences) {
  std::vector<std::string> parts;
  for (const auto& [own, others] : differences) {
    if (parts.size() < kMaxDifferences) parts.push_back(fmt::format("{}; {}", own, others));
  }
  return fmt::format("{}", fmt::join(parts, ". "));
}

}  // namespace torchrepro::python
