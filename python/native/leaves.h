#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <span>

// Walks a batch or a sample: nested lists, tuples, mappings and objects. It reads containers
// directly, so that none of the user's own methods runs. The order is always the same, and pinning
// and transfer from a worker preserve it. Call these with the GIL held.
namespace torchrepro::python {

// Returns whether to go on. A list of numbers or of texts is one leaf.
using LeafVisitor = std::function<bool(pybind11::handle leaf, const std::string& name)>;

// Names a leaf as Python would, starting from `root`: `batch["labels"]`. With an empty root, every
// name is empty. A list at the top holds fields, unless `is_field`.
void for_each_leaf(pybind11::handle value, std::string root, const LeafVisitor& visit,
                   bool is_field = false);

struct NamedTensor {
  pybind11::object tensor;
  std::string name;
};

// The first few thousand.
std::vector<NamedTensor> tensors_in(pybind11::handle batch, const std::string& root);

bool is_number(pybind11::handle value);
bool is_sequence(pybind11::handle value);

// Of a list or a tuple.
std::span<PyObject*> items_of(pybind11::handle sequence);

constexpr size_t kMostLeaves = 4096;

}  // namespace torchrepro::python
