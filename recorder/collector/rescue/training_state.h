#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "formats/blob.h"
#include "recorder/collector/memory/memory_range.h"
#include "recorder/collector/rescue/element_types.h"

// The training state of one process, as python/torchrepro/_training_state.py describes it: the
// files that a rescue should have, and where each tensor lies in the job's memory.
namespace torchrepro::collector {

// Thrown when no rescue can be written. The message completes "Nothing was rescued: ...".
struct RescueRefused : std::runtime_error {
  using std::runtime_error::runtime_error;
};

enum class TensorRole : uint8_t {
  kTrained,     // A parameter that an optimizer updates.
  kFrozen,      // Any other parameter.
  kStatistics,  // A running statistic of a normalization layer.
  kBuffer,      // Any other tensor of a model.
  kOptimizer,
  kScaler,
  kGenerator,
};

struct StateTensor {
  std::string name;
  TensorRole role = TensorRole::kBuffer;
  const ElementType* type = nullptr;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;  // In elements.
  MemoryRange range;             // From the first element to the end of the last one.
  // The bytes that the range held at the rescued step, if they are not to be read from the job.
  std::optional<Bytes> bytes;

  // Returns the size of the elements, without any gaps between them.
  [[nodiscard]] int64_t size_in_bytes() const;
  [[nodiscard]] bool is_contiguous() const;
};

// Returns how many elements lie from the first element of a view to its last, both included.
int64_t elements_spanned(std::span<const int64_t> sizes, std::span<const int64_t> strides);

struct StateFile {
  enum class Part : uint8_t { kModel, kOptimizer, kScaler, kGenerators };

  std::string name;  // Without the rank and the suffix.
  Part part = Part::kModel;
  std::string details;  // JSON that only `torchrepro.restore` reads.
  std::vector<StateTensor> tensors;
};

struct TrainingState {
  std::vector<StateFile> files;
  std::map<std::string, std::string> texts;  // Small files by name, such as "config.json".
  std::vector<std::string> caveats;
  std::string optimizer_problem;      // Why `files` has no optimizer, if it has none.
  bool has_stock_optimizers = false;  // The optimizers are torch's, which write only through ops.
  bool is_replicated = false;         // Every rank of the job has this same state.
  bool is_sharded = false;
  int local_ranks = 0;  // How many of the job's ranks run on this machine, or 0 if unknown.

  [[nodiscard]] bool has(StateFile::Part part) const;
  void drop(StateFile::Part part);
  [[nodiscard]] int64_t size_in_bytes() const;
};

// Reads the response to a request of the kind kTrainingState. It has the bytes of the tensors that
// exist only in the responding child, and then one line of JSON. Throws RescueRefused.
TrainingState parse_training_state(std::string_view response);

// Returns the file for the default generators' states. The key is a GPU, or -1 for the host.
StateFile file_of_generators(const std::map<int, std::string>& generators);

}  // namespace torchrepro::collector
