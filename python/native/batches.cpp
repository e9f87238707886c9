#include "python/native/batches.h"

#include <ATen/Dispatch.h>
#include <torch/csrc/autograd/python_variable.h>

#include <cstring>
#include <deque>
#include <numeric>

#include "base/assertion.h"
#include "python/native/leaves.h"
#include "recorder/collation/collation.h"
#include "recorder/encoding/encoder.h"
#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using recorder::Field;
using recorder::Rows;

bool holds_numbers(py::handle leaf) {
  PyObject* object = leaf.ptr();
  if (PyList_Check(object)) return is_number(items_of(leaf).front());
  return is_number(leaf) || THPVariable_Check(object) ||
         (PyObject_CheckBuffer(object) != 0 && !PyBytes_Check(object));
}

enum class StrideUnit : uint8_t { kByte, kElement };

// The strides must outlive the field. The function that reads a value holds only two pointers, so
// that std::function allocates nothing.
template <StrideUnit Unit>
Field strided_field(const void* data, c10::ScalarType dtype, Shape sizes, const int64_t* strides) {
  Field field{.sizes = std::move(sizes), .discrete = c10::isIntegralType(dtype, true)};
  AT_DISPATCH_ALL_TYPES_AND3(at::kBool, at::kHalf, at::kBFloat16, dtype, "rows", [&] {
    field.at = [data, strides](const Shape& position) {
      constexpr int64_t kBytesOfUnit = Unit == StrideUnit::kByte ? 1 : sizeof(scalar_t);
      const int64_t offset =
          std::inner_product(position.begin(), position.end(), strides, int64_t{0}) * kBytesOfUnit;
      scalar_t value{};
      std::memcpy(static_cast<void*>(&value), static_cast<const char*>(data) + offset,
                  sizeof value);
      return static_cast<double>(value);
    };
  });
  return field;
}

// Returns a field for values that cannot be read. Each read gives a new number, so the field
// matches no other field.
Field unreadable(Shape sizes) {
  return {std::move(sizes), [](const Shape&) {
            static double next = 0;
            return -1e200 * ++next;
          }};
}

bool is_readable(c10::ScalarType dtype) {
  return dtype <= at::kDouble || dtype == at::kBool || dtype == at::kBFloat16;
}

Field tensor_field(const at::Tensor& tensor) {
  const auto& impl = *tensor.unsafeGetTensorImpl();
  if (!recorder::is_strided(impl)) return unreadable({});
  if (!impl.is_cpu() || !is_readable(tensor.scalar_type())) return unreadable(impl.sizes().vec());
  return strided_field<StrideUnit::kElement>(impl.data(), tensor.scalar_type(), impl.sizes().vec(),
                                             impl.strides().data());
}

// Holds the buffers of arrays, such as NumPy's, for as long as their fields are read.
class HeldBuffers {
 public:
  HeldBuffers() = default;
  HeldBuffers(const HeldBuffers&) = delete;
  HeldBuffers& operator=(const HeldBuffers&) = delete;
  ~HeldBuffers() {
    for (auto& buffer : buffers_) PyBuffer_Release(&buffer);
  }

  // Returns the array's buffer, or null if the array cannot export one.
  const Py_buffer* hold(py::handle array) {
    if (PyObject_GetBuffer(array.ptr(), &buffers_.emplace_back(), PyBUF_RECORDS_RO) == 0)
      return &buffers_.back();
    buffers_.pop_back();
    PyErr_Clear();
    return nullptr;
  }

 private:
  std::deque<Py_buffer> buffers_;
};

Field buffer_field(py::handle array, HeldBuffers& held) {
  static const std::unordered_map<std::string, c10::ScalarType> dtypes = {
      {"?", at::kBool}, {"B", at::kByte}, {"b", at::kChar}, {"h", at::kShort}, {"i", at::kInt},
      {"l", at::kLong}, {"q", at::kLong}, {"e", at::kHalf}, {"f", at::kFloat}, {"d", at::kDouble}};
  const Py_buffer* buffer = held.hold(array);
  // A ctypes array exports no strides.
  if (buffer == nullptr || buffer->format == nullptr ||
      (buffer->ndim > 0 && buffer->strides == nullptr))
    return unreadable({});
  const auto dtype = dtypes.find(buffer->format);
  if (dtype == dtypes.end()) return unreadable({});
  return strided_field<StrideUnit::kByte>(
      buffer->buf, dtype->second, {buffer->shape, buffer->shape + buffer->ndim}, buffer->strides);
}

double number_of(py::handle value) {
  if (PyFloat_Check(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
  int overflow = 0;
  if (!PyLong_Check(value.ptr())) return unreadable({}).at({});
  return static_cast<double>(PyLong_AsLongLongAndOverflow(value.ptr(), &overflow));
}

// Returns a field that reads the leaf's values. The leaf must outlive the field.
Field field_of(py::handle leaf, HeldBuffers& held) {
  if (is_number(leaf)) {
    return {.at = [leaf](const Shape&) { return number_of(leaf); },
            .discrete = PyLong_Check(leaf.ptr()) != 0};
  }
  if (!is_sequence(leaf) && THPVariable_Check(leaf.ptr())) {
    auto field = tensor_field(THPVariable_Unpack(leaf.ptr()));
    field.identity = leaf.ptr();
    return field;
  }
  if (!is_sequence(leaf)) return buffer_field(leaf, held);
  return {.sizes = {std::ssize(items_of(leaf))},
          .at = [leaf](const Shape& position) { return number_of(items_of(leaf)[position[0]]); },
          .discrete = PyLong_Check(items_of(leaf).front()) != 0};
}

// Serializes the rows as doubles, which hold all these numbers exactly. Each tensor has its `dim`
// and `computed`, followed by the lists `order`, `padding` and `inserted`, each after its length.
py::bytes pack(const std::vector<Rows>& all) {
  std::vector<double> numbers;
  const auto add_list = [&](const auto& list) {
    numbers.push_back(static_cast<double>(list.size()));
    numbers.insert(numbers.end(), list.begin(), list.end());
  };
  for (const auto& [dim, order, collator] : all) {
    numbers.insert(numbers.end(), {static_cast<double>(dim), collator.computed ? 1.0 : 0.0});
    add_list(order);
    add_list(collator.padding);
    add_list(collator.inserted);
  }
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(double)};
}

std::vector<Rows> unpack(std::string_view bytes) {
  std::vector<double> numbers(bytes.size() / sizeof(double));
  std::memcpy(numbers.data(), bytes.data(), numbers.size() * sizeof(double));
  auto next = numbers.begin();
  const auto take_list = [&](auto& list) {
    const auto length = static_cast<ptrdiff_t>(*next++);
    assert_that(length <= numbers.end() - next, "the rows are as `pack` wrote them");
    list.assign(next, next + length);
    next += length;
  };
  std::vector<Rows> all;
  while (next != numbers.end()) {
    auto& [dim, order, collator] = all.emplace_back();
    dim = static_cast<int>(*next++);
    collator.computed = *next++ != 0;
    take_list(order);
    take_list(collator.padding);
    take_list(collator.inserted);
  }
  return all;
}

// Converts a sampler's keys to integers. A key that is not an integer, such as a name from a custom
// sampler, becomes -1.
std::vector<int64_t> dataset_indices(py::handle indices) {
  std::vector<int64_t> numbers;
  if (!is_sequence(indices)) return numbers;
  numbers.reserve(items_of(indices).size());
  for (PyObject* index : items_of(indices)) {
    // Test for an int first: THPVariable_Check takes about a thousand instructions to say no.
    if (int overflow = 0; PyLong_CheckExact(index)) [[likely]] {
      numbers.push_back(std::max<int64_t>(PyLong_AsLongAndOverflow(index, &overflow), -1));
    } else if (THPVariable_Check(index)) {
      const auto field = tensor_field(THPVariable_Unpack(index));
      const bool scalar = field.sizes.empty() && field.at({}) >= 0;
      numbers.push_back(scalar ? static_cast<int64_t>(field.at({})) : -1);
    } else {
      numbers.push_back(PyIndex_Check(index) != 0
                            ? std::max<int64_t>(PyNumber_AsSsize_t(index, nullptr), -1)
                            : -1);
      PyErr_Clear();
    }
  }
  return numbers;
}

}  // namespace

py::bytes find_rows(py::handle samples, py::handle batch) {
  std::vector<py::object> leaves;  // Keeps alive the objects that the fields read.
  HeldBuffers held;
  std::vector<std::vector<Field>> sample_fields;
  sample_fields.reserve(items_of(samples).size());
  const LeafVisitor add_field = [&](py::handle leaf, const std::string& /*name*/) {
    if (holds_numbers(leaf))
      sample_fields.back().push_back(
          field_of(leaves.emplace_back(py::reinterpret_borrow<py::object>(leaf)), held));
    return sample_fields.back().size() < kMaxLeaves;
  };
  for (PyObject* sample : items_of(samples)) {
    const size_t fields_before = sample_fields.empty() ? 0 : sample_fields.back().size();
    sample_fields.emplace_back().reserve(fields_before);
    for_each_leaf(sample, "", add_field, /*is_field=*/PyList_Check(sample));
  }
  std::vector<Field> batch_fields;
  for (auto& [tensor, name] : tensors_in(batch, ""))
    batch_fields.push_back(field_of(leaves.emplace_back(std::move(tensor)), held));
  return pack(recorder::find_rows(sample_fields, batch_fields));
}

int64_t count_rows(py::handle batch) {
  int64_t rows = 0;
  for_each_leaf(batch, "", [&](py::handle leaf, const std::string& /*name*/) {
    if (!THPVariable_Check(leaf.ptr())) return true;
    const auto& impl = *THPVariable_Unpack(leaf.ptr()).unsafeGetTensorImpl();
    if (recorder::is_strided(impl) && impl.dim() > 0) rows = impl.size(0);
    return rows == 0;
  });
  return rows;
}

void tag_batch(py::handle batch, py::handle rows, py::handle indices, const std::string& loader,
               int64_t number) {
  auto tensors = tensors_in(batch, "batch");
  const auto samples = dataset_indices(indices);
  std::vector<Rows> found;
  if (PyBytes_Check(rows.ptr())) found = unpack(py::reinterpret_borrow<py::bytes>(rows));
  if (found.size() != tensors.size()) found.clear();

  std::vector<recorder::BatchPart> parts;
  parts.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& tensor = THPVariable_Unpack(tensors[i].tensor.ptr());
    if (!recorder::is_strided(*tensor.unsafeGetTensorImpl())) continue;
    Rows own;
    if (PyLong_Check(rows.ptr())) {
      own = {static_cast<int>(PyLong_AsLong(rows.ptr())), samples};
    } else if (!found.empty()) {
      own = std::move(found[i]);
      for (auto& row : own.order) row = row >= 0 && row < std::ssize(samples) ? samples[row] : -1;
    }
    auto& [dim, order, collator] = own;
    const int64_t count = dim < 0 ? 1 : dim < tensor.dim() ? tensor.size(dim) : -1;
    if (count != std::ssize(order) || samples.empty()) own = {.collator = collator};
    parts.push_back(
        {&tensor, dim, std::move(order), std::move(collator), std::move(tensors[i].name)});
  }
  recorder::tag_batch(std::move(parts), loader, number);
}

}  // namespace torchrepro::python
