#pragma once

#include <pybind11/pybind11.h>

// Tags the tensors of a DataLoader's batch with the samples that their rows came from. find_rows
// runs in the process that collates, which may be a worker. BatchTracker calls the other functions
// in the process that receives the batch. All need the GIL.
namespace torchrepro::python {

// Finds which rows of each tensor in `batch` hold which of the `samples`. The result is a bytes
// object, which passes unchanged through the worker's queue and through memory pinning.
pybind11::bytes find_rows(pybind11::handle samples, pybind11::handle batch);

// Passes the batch's tensors to recorder::tag_batch, along with `loader` and `number`. `rows` is
// the result of find_rows, or the dimension that counts samples in every tensor (-1 if the batch is
// one sample), or None. `indices` lists the samples' dataset indices, or is None.
void tag_batch(pybind11::handle batch, pybind11::handle rows, pybind11::handle indices,
               const std::string& loader, int64_t number);

// Returns the number of samples in a batch from `default_collate`, judging by its first tensor that
// has rows. Returns 0 if there is no such tensor.
int64_t count_rows(pybind11::handle batch);

}  // namespace torchrepro::python
