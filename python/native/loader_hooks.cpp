#include "python/native/loader_hooks.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <array>

#include "python/native/batch_tracker.h"
#include "python/native/interception.h"
#include "python/native/raised.h"
#include "recorder/active_recording.h"
#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

// What `watch_loaders` was given, and the names of attributes. They are never released.
py::handle start_pass;
py::handle kept_passes;
py::handle tracker_name;
py::handle yielded_name;

void watch_loaders(py::object start, py::list kept) {
  start_pass = start.release();
  kept_passes = kept.release();
  tracker_name = PyUnicode_InternFromString("_torchrepro_batches");
  yielded_name = PyUnicode_InternFromString("_num_yielded");
}

// An error of our own stops the recording, and the job gets its batch. Errors of other types may
// come from the job's signal handlers, which run inside any Python code, so they go on to the job.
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

// Null for an iterator that lacks what torch's base class gives it. The iterator keeps it alive.
BatchTracker* tracker_of(py::handle iterator) {
  // An iterator may be older than the recording.
  py::object tracker = py::getattr(iterator, tracker_name, py::handle());
  if (!tracker) tracker = start_pass(iterator);
  return tracker.cast<BatchTracker*>();
}

BatchTracker::Task delivered_task(py::handle iterator, const BatchTracker& tracker) {
  if (!tracker.has_workers() || !py::bool_(py::getattr(iterator, "_in_order", Py_True)))
    return tracker.last_received();
  return iterator.attr("_rcvd_idx").cast<int64_t>() - 1;
}

// A job that has gone on to its next batch has no more use for the passes that an error dropped.
void release_kept_passes() {
  if (PyList_GET_SIZE(kept_passes.ptr()) > 0 &&
      py::module_::import("sys").attr("exc_info")()[py::int_(1)].is_none()) {
    kept_passes.attr("clear")();
  }
}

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
  Raised raised;
  run_guarded([&] {
    if (tracker == nullptr) return;
    release_kept_passes();
    tracker->deliver(delivered_task(iterator, *tracker), batch ? batch.ptr() : Py_None,
                     raised.value());
  });
  batch ? recorder::begin_batch() : raised.restore();
  return batch.release().ptr();
}

}  // namespace

void define_loader_hooks(py::module_& module) {
  py::class_<BatchTracker>(module, "BatchTracker")
      .def(py::init([](py::object origin, std::string loader, bool has_workers, bool is_stream,
                       bool is_batched, bool is_subset, bool keeps_order, bool stacks,
                       bool knows_indices) {
             return BatchTracker({std::move(origin), std::move(loader), has_workers, is_stream,
                                  is_batched, is_subset, keeps_order, stacks, knows_indices});
           }),
           py::arg("origin"), py::arg("loader"), py::arg("has_workers"), py::arg("is_stream"),
           py::arg("is_batched"), py::arg("is_subset"), py::arg("keeps_order"), py::arg("stacks"),
           py::arg("knows_indices"))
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
