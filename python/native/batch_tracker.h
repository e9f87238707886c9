#pragma once

#include <pybind11/pybind11.h>

#include <map>
#include <optional>

// Matches each batch that a DataLoader's iterator delivers with the indices that its sampler drew
// for it. All of it needs the GIL.
namespace torchrepro::python {

// Does that for one iterator. A task is the number under which the iterator sends a batch's indices
// to a worker. Without workers it is empty.
class BatchTracker {
 public:
  using Task = std::optional<int64_t>;

  struct Settings {
    pybind11::object origin;  // A _deliveries.Origin.
    std::string loader;       // A Loader as a line of JSON.
    bool has_workers;
    bool is_stream;
    bool is_batched;
    bool is_subset;
    bool keeps_order;    // The dataset gives a batch's samples in the order of their indices.
    bool stacks;         // The collate function is torch's default.
    bool knows_indices;  // It is known how this kind of iterator turns indices into batches.
  };

  explicit BatchTracker(Settings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] bool has_workers() const { return settings_.has_workers; }
  [[nodiscard]] bool knows_indices() const { return settings_.knows_indices; }
  [[nodiscard]] Task last_received() const { return last_received_; }

  // What is learned of a batch on its way. `index` is what the sampler gave, and `rows` what
  // find_rows gave for `size` samples.
  void note_index(Task task, pybind11::handle index);
  void note_received(int64_t task, std::optional<int64_t> worker);
  void note_rows(Task task, pybind11::bytes rows, int64_t size);
  // The job asks for a batch, after the iterator has given so many in this epoch.
  void note_request(int64_t yielded);
  // Labels the batch, or notes the error of loading it. `error` is None if there was none.
  void deliver(Task task, pybind11::handle batch, pybind11::handle error);

  // For a batch that arrives while nothing is recorded.
  void forget(int64_t task) { awaited_.erase(task); }

 private:
  struct Awaited {
    pybind11::object index;
    int64_t worker = 0;
    pybind11::object rows = pybind11::none();
    int64_t size = 0;
  };

  // Null if they are not known.
  [[nodiscard]] pybind11::object indices_of(const Awaited& awaited, pybind11::handle batch) const;

  Settings settings_;
  std::map<Task, Awaited> awaited_;  // The batches on their way.
  Task last_received_;
  // In this epoch.
  int64_t batches_ = 0;
  std::map<int64_t, int64_t> items_;  // Of a stream, by worker.
  bool has_seen_all_ = true;          // Only then can a stream's items be numbered.
};

// The fields of a _deliveries.Delivery for each of the latest batches, the oldest first.
pybind11::list latest_deliveries();

// The id of the last exception that came in place of a batch, and that batch's number.
std::pair<uintptr_t, int64_t> last_load_error();

}  // namespace torchrepro::python
