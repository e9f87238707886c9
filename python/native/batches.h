#pragma once

#include <pybind11/pybind11.h>

// Labels a DataLoader's batches with their samples, with the GIL held. find_rows
// runs in the process that collates, and tag_batch in the one that receives the batch.
namespace torchrepro::python {

// The rows of each tensor in a collated batch, as bytes that any container passes on untouched.
pybind11::bytes find_rows(pybind11::handle samples, pybind11::handle batch);

// `rows` is what find_rows gave, or a dimension that counts samples in every tensor, or None.
// `indices` lists the samples' dataset indices, or is None. The rest is as in
// recorder::tag_batch.
void tag_batch(pybind11::handle batch, pybind11::handle rows, pybind11::handle indices,
               const std::string& loader, int64_t number);

// The samples in a batch of `default_collate`, by its first tensor. 0 if it has none.
int64_t count_rows(pybind11::handle batch);

}  // namespace torchrepro::python
