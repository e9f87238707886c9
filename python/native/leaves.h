#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <span>

// Visits the leaves of a batch or a sample, which is made of nested lists, tuples, mappings and
// objects. Containers are read directly, so none of the user's methods runs. The order of the
// leaves is deterministic, and is the same after pinning and after transfer from a worker. Both
// extension modules use these functions, with the GIL held.
namespace torchrepro::python {

// Returns whether to continue the walk.
using LeafVisitor = std::function<bool(pybind11::handle leaf, const std::string& name)>;

// Calls `visit` with each leaf and its name, a Python expression that starts with `root`, such as
// `batch["labels"]`. If `root` is empty, every name is empty. A list of numbers or of strings is
// one leaf, except that `value` itself counts as a list of fields unless `is_field` is true.
void for_each_leaf(pybind11::handle value, std::string root, const LeafVisitor& visit,
                   bool is_field = false);

struct NamedTensor {
  pybind11::object tensor;
  std::string name;
};

// Returns the batch's tensors with their names, up to kMaxLeaves of them.
std::vector<NamedTensor> tensors_in(pybind11::handle batch, const std::string& root);

// Returns a DTensor's local tensor, and any other value as it is. The recorder sees ops below
// tensor subclasses, so it knows only the local tensor.
pybind11::object local_part_of(pybind11::handle tensor);

// Returns whether the value is a Python int or float.
bool is_number(pybind11::handle value);
// Returns whether the value is a list or a tuple.
bool is_sequence(pybind11::handle value);

// Returns borrowed references to the items of a list or a tuple.
std::span<PyObject*> items_of(pybind11::handle sequence);

// The most leaves of one batch or sample that callers look at.
constexpr size_t kMaxLeaves = 4096;

}  // namespace torchrepro::python
