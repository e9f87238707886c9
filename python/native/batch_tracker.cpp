#include "python/native/batch_tracker.h"

#include <array>

#include "python/native/batches.h"
#include "recorder/active_recording.h"
#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

constexpr int64_t kMaxDeliveries = 128;
constexpr size_t kMaxIndices = 4096;  // A larger batch is remembered without its indices.

struct Delivery {
  py::object origin;
  py::object indices;  // Null if the indices are not known.
  bool is_first = false;
  int64_t worker = 0;
  int64_t items_before = 0;
};

// A ring buffer, indexed by batch number. The numbers count from 1. It is never destroyed, because
// its Python objects cannot be released after Python has shut down.
auto* const deliveries = new std::array<Delivery, kMaxDeliveries>;
int64_t last_number = 0;
std::pair<uintptr_t, int64_t> load_error;

// Stores the batch in place of the oldest one, and returns its number.
int64_t remember(Delivery delivery) {
  const int64_t number = ++last_number;
  std::swap((*deliveries)[number % kMaxDeliveries], delivery);
  return number;
}

}  // namespace

void BatchTracker::note_index(Task task, py::handle index) {
  if (task == 0) awaited_.clear();  // Persistent workers start each epoch with the same iterator.
  // Copy a list, since a sampler may refill the same list for every batch.
  auto held = PyList_Check(index.ptr())
                  ? py::reinterpret_steal<py::object>(PyList_GetSlice(index.ptr(), 0, INT32_MAX))
                  : py::reinterpret_borrow<py::object>(index);
  if (!held) throw py::error_already_set();
  awaited_[task] = {std::move(held)};
}

void BatchTracker::note_received(int64_t task, std::optional<int64_t> worker) {
  last_received_ = task;
  if (const auto found = awaited_.find(task); found != awaited_.end() && worker)
    found->second.worker = *worker;
}

void BatchTracker::note_rows(Task task, py::bytes rows, int64_t size) {
  if (const auto found = awaited_.find(task); found != awaited_.end()) {
    found->second.rows = std::move(rows);
    found->second.size = size;
  }
}

void BatchTracker::note_request(int64_t yielded) {
  if (yielded == 0) {
    batches_ = 0;
    items_.clear();
  }
  has_seen_all_ = batches_ == yielded;
}

py::object BatchTracker::indices_of(const Awaited& awaited, py::handle batch) const try {
  if (settings_.is_iterable) {
    if (!has_seen_all_) return {};
    int64_t size = awaited.size;
    if (size == 0) size = settings_.is_batched ? count_rows(batch) : 1;
    if (size == 0) size = static_cast<int64_t>(py::len(awaited.index));
    int64_t next = 0;
    for (const auto& [worker, count] : items_) next += count;
    py::list numbers;
    while (size-- > 0) numbers.append(next++);
    return numbers;
  }
  py::object indices = awaited.index;
  if (!settings_.is_batched) indices = py::make_tuple(indices);
  if (py::len(indices) == 0) return {};
  return settings_.is_subset ? settings_.origin.attr("base_indices")(indices) : indices;
} catch (const py::error_already_set& error) {
  // The sampler's value is not a sequence of indices, or the dataset has rejected it too.
  if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_LookupError)) throw;
  return {};
}

void BatchTracker::deliver(Task task, py::handle batch, py::handle error) {
  const auto entry = awaited_.extract(task);
  if (!entry && !error.is_none()) return;  // No batch arrived, as when a worker is killed.
  const py::object indices = entry ? indices_of(entry.mapped(), batch) : py::object();
  const size_t count = indices ? py::len(indices) : 0;
  const int64_t worker = entry ? entry.mapped().worker : 0;
  const int64_t number =
      remember({settings_.origin, count <= kMaxIndices ? indices : py::object(), batches_ == 0,
                worker, settings_.is_iterable ? items_[worker] : 0});
  if (!error.is_none()) {
    load_error = {reinterpret_cast<uintptr_t>(error.ptr()), number};
    return;
  }
  if (has_seen_all_ || !settings_.is_iterable) ++batches_;
  if (settings_.is_iterable) items_[worker] += static_cast<int64_t>(count);
  py::object rows = entry ? entry.mapped().rows : py::none();
  if (!settings_.is_batched || settings_.uses_default_collate)
    rows = py::int_(settings_.is_batched ? 0 : -1);
  try {
    tag_batch(batch, rows, indices && settings_.keeps_order ? indices.ptr() : Py_None,
              settings_.loader, number);
  } catch (const std::exception& our_error) {
    recorder::stop_after_error(our_error);
  }
}

py::list latest_deliveries() {
  py::list all;
  for (int64_t number = std::max<int64_t>(last_number - kMaxDeliveries, 0) + 1;
       number <= last_number; ++number) {
    const Delivery& one = (*deliveries)[number % kMaxDeliveries];
    all.append(py::make_tuple(number, one.origin, one.indices ? one.indices : py::tuple(),
                              one.is_first, one.worker, one.items_before));
  }
  return all;
}

std::pair<uintptr_t, int64_t> last_load_error() { return load_error; }

}  // namespace torchrepro::python
