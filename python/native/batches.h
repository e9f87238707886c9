#pragma once

#include <pybind11/pybind11.h>

// Labels a DataLoader's batches with their samples, for _loaders.py, with the GIL held. find_rows
// runs in the process that collates, and label_batch in the one that receives the batch. Batches
// and samples are nested lists, tuples, mappings and objects. Their tensors are always visited in
// the same order, which pinning and transfer from a worker preserve.
namespace torchrepro::python {

// The rows of each tensor in a collated batch, as bytes that any container passes on untouched.
pybind11::bytes find_rows(pybind11::handle samples, pybind11::handle batch);

// `rows` is what find_rows gave, or a dimension that counts samples in every tensor, or None.
// `indices` lists the samples' dataset indices, or is None.
void label_batch(pybind11::handle batch, pybind11::handle rows, pybind11::handle indices);

}  // namespace torchrepro::python
