#include "python/native/loader_hooks.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <array>

#include "python/native/batch_tracker.h"
#include "python/native/interception.h"
#include "python/native/raised_exception.h"
#include "recorder/active_recording.h"
#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

// The arguments of `watch_loaders`, and two interned attribute names. They are never released.
py::handle start_pass;
py::handle retained_passes;
py::handle tracker_name;
py::handle yielded_name;

void watch_loaders(py::object start, py::list retained) {
  start_pass = start.release();
  retained_passes = retained.release();
  tracker_name = PyUnicode_InternFromString("_torchrepro_batches");
  yielded_name = PyUnicode_InternFromString("_num_yielded");
}

// Runs `work`. An error in torchrepro's code stops the recording, and the job still gets its batch.
// Python exceptions of other types are rethrown, since they may come from the job's signal
// handlers, which can run inside any Python code.
template <typename Work>
void run_guarded(const Work& work) {
  try {
    work();
  } catch (const py::error_already_set& error) {
    const std::array ours = {PyExc_AttributeError, PyExc_LookupError, PyExc_MemoryError,
                             PyExc_TypeError, PyExc_ValueError};
    if (std::ranges::none_of(ours, [&](PyObject* type) { return error.matches(type); })) throw;
    recorder::stop_after_error(error);
  } catch (const std::exception& error) {
    recorder::stop_after_error(error);
  }
}

// Returns the iterator's tracker, which the iterator keeps alive. Returns null if the iterator
// lacks the attributes of torch's base class.
BatchTracker* tracker_of(py::handle iterator) {
  // An iterator that is older than the recording has no tracker yet.
  py::object tracker = py::getattr(iterator, tracker_name, py::handle());
  if (!tracker) tracker = start_pass(iterator);
  return tracker.cast<BatchTracker*>();
}

// Returns the task of the batch that the iterator has just returned.
BatchTracker::Task delivered_task(py::handle iterator, const BatchTracker& tracker) {
  if (!tracker.has_workers() || !py::bool_(py::getattr(iterator, "_in_order", Py_True)))
    return tracker.last_received();
  return iterator.attr("_rcvd_idx").cast<int64_t>() - 1;
}

// Releases the loader passes that were kept alive after an error. A job that fetches a batch
// outside any exception handler has survived that error.
void release_retained_passes() {
  if (PyList_GET_SIZE(retained_passes.ptr()) > 0 &&
      py::module_::import("sys").attr("exc_info")()[py::int_(1)].is_none()) {
    retained_passes.attr("clear")();
  }
}

// The patch of `_next_index`, which notes the indices that the sampler has drawn.
PyObject* around_next_index(PyObject* original, PyObject* iterator) {
  auto index = py::reinterpret_steal<py::object>(PyObject_CallOneArg(original, iterator));
  run_guarded([&] {
    BatchTracker* tracker = index ? tracker_of(iterator) : nullptr;
    if (tracker == nullptr || !tracker->knows_indices()) return;
    BatchTracker::Task task;
    if (tracker->has_workers()) task = py::getattr(iterator, "_send_idx").cast<int64_t>();
    tracker->note_index(task, index);
  });
  return index.release().ptr();
}

// The patch of `__next__`, which pauses the recording while a batch loads, and then tags the batch.
PyObject* around_next(PyObject* original, PyObject* iterator) {
  BatchTracker* tracker = nullptr;
  run_guarded([&] {
    tracker = tracker_of(iterator);
    if (tracker != nullptr)
      tracker->note_request(py::getattr(iterator, yielded_name).cast<int64_t>());
  });
  recorder::pause();
  auto batch = py::reinterpret_steal<py::object>(PyObject_CallOneArg(original, iterator));
  recorder::resume();
  if (!batch && PyErr_ExceptionMatches(PyExc_StopIteration) != 0) return nullptr;
  // Pinning a batch may be the first call to meet a device fault.
  if (!batch) recorder::check_devices();
  RaisedException raised;
  run_guarded([&] {
    if (tracker == nullptr) return;
    release_retained_passes();
    tracker->deliver(delivered_task(iterator, *tracker), batch ? batch.ptr() : Py_None,
                     raised.value());
  });
  batch ? recorder::begin_batch() : raised.restore();
  return batch.release().ptr();
}

}  // namespace

void define_loader_hooks(py::module_& module) {
  py::class_<BatchTracker>(module, "BatchTracker")
      .def(py::init([](py::object origin, std::string loader, bool has_workers, bool is_iterable,
                       bool is_batched, bool is_subset, bool keeps_order, bool uses_default_collate,
                       bool knows_indices) {
             return BatchTracker({std::move(origin), std::move(loader), has_workers, is_iterable,
                                  is_batched, is_subset, keeps_order, uses_default_collate,
                                  knows_indices});
           }),
           py::arg("origin"), py::arg("loader"), py::arg("has_workers"), py::arg("is_iterable"),
           py::arg("is_batched"), py::arg("is_subset"), py::arg("keeps_order"),
           py::arg("uses_default_collate"), py::arg("knows_indices"))
      .def("note_received", &BatchTracker::note_received)
      .def("note_rows", &BatchTracker::note_rows)
      .def("forget", &BatchTracker::forget);
  module.def("watch_loaders", &watch_loaders);
  module.def("latest_deliveries", &latest_deliveries);
  module.def("last_load_error", &last_load_error);
  module.attr("around_next") = make_native_around(around_next);
  module.attr("around_next_index") = make_native_around(around_next_index);
}

}  // namespace torchrepro::python
