#pragma once

#include <pybind11/pybind11.h>

#include <map>
#include <optional>

// Matches each batch that a DataLoader's iterator delivers with the indices that its sampler drew
// for the batch. _loaders.py and loader_hooks.cpp call this code in the job's process, on the
// thread that iterates, with the GIL held.
namespace torchrepro::python {

// Tracks the batches of one iterator.
class BatchTracker {
 public:
  // The number under which the iterator sends a batch's indices to a worker. It is empty if the
  // loader has no workers.
  using Task = std::optional<int64_t>;

  struct Settings {
    pybind11::object origin;  // A _recent_batches.BatchOrigin.
    std::string loader;       // The Loader of formats/samples.h, as a line of JSON.
    bool has_workers;
    bool is_iterable;  // The dataset is an IterableDataset.
    bool is_batched;   // The loader collates several samples into a batch.
    bool is_subset;    // The indices must be mapped through a Subset.
    bool keeps_order;  // The dataset gives a batch's samples in the order of their indices.
    bool uses_default_collate;  // The collate function is torch's default.
    bool knows_indices;         // The iterator's class is one whose handling of indices is known.
  };

  explicit BatchTracker(Settings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] bool has_workers() const { return settings_.has_workers; }
  [[nodiscard]] bool knows_indices() const { return settings_.knows_indices; }
  [[nodiscard]] Task last_received() const { return last_received_; }

  // Notes the index or the list of indices that the sampler drew for a batch.
  void note_index(Task task, pybind11::handle index);
  // Notes that a worker's result has arrived.
  void note_received(int64_t task, std::optional<int64_t> worker);
  // Notes the result of find_rows for a batch of `size` samples.
  void note_rows(Task task, pybind11::bytes rows, int64_t size);
  // Notes that the job asks for a batch, after the iterator has yielded `yielded` in this epoch.
  void note_request(int64_t yielded);
  // Tags the batch with its samples, or notes the error that loading it raised. `error` is None if
  // the batch was loaded.
  void deliver(Task task, pybind11::handle batch, pybind11::handle error);

  // Drops what is known of a batch that arrives while nothing is recorded.
  void forget(int64_t task) { awaited_.erase(task); }

 private:
  // A batch whose indices have been drawn, and which has not been delivered yet.
  struct Awaited {
    pybind11::object index;
    int64_t worker = 0;
    pybind11::object rows = pybind11::none();
    int64_t size = 0;
  };

  // Returns the dataset indices of the batch's samples, or null if they are not known.
  [[nodiscard]] pybind11::object indices_of(const Awaited& awaited, pybind11::handle batch) const;

  Settings settings_;
  std::map<Task, Awaited> awaited_;
  Task last_received_;
  int64_t batches_ = 0;  // The batches delivered in this epoch.
  // The items that each worker has delivered in this epoch, for an iterable dataset.
  std::map<int64_t, int64_t> items_;
  // True if the tracker has seen every batch of this epoch. Only then can it number the items of an
  // iterable dataset.
  bool has_seen_all_ = true;
};

// Returns the fields of a _recent_batches.Delivery for each of the latest batches, the oldest
// first.
pybind11::list latest_deliveries();

// Returns the Python id of the last exception that a loader raised in place of a batch, and the
// number of that batch.
std::pair<uintptr_t, int64_t> last_load_error();

}  // namespace torchrepro::python
