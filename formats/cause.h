#pragma once

#include <functional>

#include "base/json_values.h"
#include "formats/trace.h"

// The causes of failures that no op's values explain: a lack of memory, autograd's and DDP's
// errors, a changed shape, a stall, and a job that cannot learn. The collector works out the cause
// while the job's history is at hand, and stores the cause in the capture as JSON. The same JSON is
// shown to users, so its keys must not change: see docs/commands.md.
namespace torchrepro {

// A call stack of the job.
struct Place {
  uint32_t frame = 0;
  std::optional<int64_t> step;
  std::string op;  // The operator that was called there, or empty.
};

struct OutOfMemory {
  // Tensors that the job has kept from many iterations. An iteration is a step or a batch.
  struct Leak {
    struct Site {
      Place made_at;
      int64_t bytes = 0;
    };

    int64_t bytes = 0;
    int64_t bytes_per_iteration = 0;
    // The first iteration of which tensors are kept. Absent if the leak is one tensor, which each
    // iteration replaces with a larger one.
    std::optional<int64_t> since;
    std::vector<Site> sites;  // The largest comes first.
    // Where the job computes a result that it keeps, and whose autograd graph holds those tensors.
    std::optional<Place> graph_of;
  };

  // A batch whose rows are at least kFactor times as large as the rows of all earlier batches.
  struct LongBatch {
    static constexpr int64_t kFactor = 2;

    int64_t batch = 0;  // See BatchTensor::batch.
    std::string field;
    Shape shape;
    Shape largest_before;
    int64_t row_elements_before = 0;
  };

  struct Fragmentation {
    int64_t requested_bytes = 0;
    int64_t unused_bytes = 0;  // The allocator has reserved these bytes, and no tensor uses them.
  };

  std::string device;  // "cpu" or "cuda:0"
  int64_t live_bytes = 0;
  bool counts_steps = true;  // Otherwise the iterations are batches.
  // Pairs of an iteration, and the bytes of the living tensors that had been made by its end.
  std::vector<std::pair<int64_t, int64_t>> curve;
  // The bytes of tensors that were kept from many iterations, and whose total no longer grows.
  int64_t steady_bytes = 0;
  // At most one of these three is set in a capture.
  std::optional<Leak> leak;
  std::optional<LongBatch> long_batch;
  std::optional<Fragmentation> fragmentation;
};

inline bool keeps_much_steadily(const OutOfMemory& memory) {
  return memory.steady_bytes > 0 && memory.steady_bytes >= memory.live_bytes / 3;
}

// A backward pass needed a tensor that was changed in place after autograd had saved it.
struct ChangedInPlace {
  std::optional<Place> needed_by;
  std::optional<Place> changed_by;
  bool is_changed_by_optimizer = false;
  // The indices of these two ops in the capture, for `minimize`.
  std::optional<size_t> needed_by_op;
  std::optional<size_t> changed_by_op;
};

// A backward pass ran into a graph that an earlier backward pass had freed.
struct SecondBackward {
  std::optional<Place> freed_op;  // The forward op whose saved tensors are gone.
  std::optional<Place> freed_by;
  // The op that linked a new result to the old graph. Absent if the loss is older than `freed_by`.
  std::optional<Place> carried_by;
};

// The loss of a backward pass does not require a gradient.
struct NoGradient {
  struct Cut {
    enum class How : uint8_t { kGradOff, kDetached, kNotDifferentiable, kRebuilt };

    How how = How::kDetached;
    Place at;
  };

  std::vector<Cut> cuts;  // Where the paths from the weights to the loss lose their gradient.
  bool has_no_trainable_weight = false;
  std::optional<Place> frozen_at;  // The last line that froze a weight.
};

// DistributedDataParallel has not received exactly one gradient for each parameter.
struct ReducerError {
  enum class Problem : uint8_t { kUnused, kReachedTwice };
  enum class Use : uint8_t { kUnknown, kNotRun, kDoesNotReachLoss };

  struct Parameter {
    std::string name;
    Use use = Use::kUnknown;
    std::optional<Place> used_at;
  };

  Problem problem = Problem::kUnused;
  std::vector<Parameter> parameters;  // The first few.
  int64_t parameter_count = 0;
  bool finds_unused_parameters = false;
  bool is_in_reentrant_checkpoint = false;
};

// An op has rejected a shape that it had accepted in the iteration before.
struct ShapeChange {
  struct Difference {
    Shape shape;
    Shape shape_before;
  };

  // The first call whose result differs by more than the batch's sizes explain.
  std::optional<Place> first_at;
  Difference first;
  // A tensor of the batch whose shape differs. `field` is empty if there is none.
  std::string field;
  Difference batch;
  int64_t samples = 0;  // 0 if the count is not known.
  int64_t samples_before = 0;
};

struct Stall {
  struct Thread {
    Place at;
    bool is_main = false;
    bool is_loader_worker = false;  // This is the main thread of a DataLoader's worker process.
    std::optional<int64_t> sample;  // The sample that the thread is fetching.
  };

  int64_t seconds = 0;
  std::optional<bool> device_is_working;  // Absent for a job on the CPU.
  std::vector<Thread> threads;
};

struct NoLearning {
  enum class Reason : uint8_t {
    kFrozen,
    kOtherWeights,  // The model trains with weights that the optimizer does not hold.
    kNoGradient,    // The optimizer's weights are trainable and in use, but have no gradient.
  };

  Reason reason = Reason::kFrozen;
  int64_t steps = 0;
  int64_t optimizer_weights = 0;
  std::optional<Place> frozen_at;
  std::optional<Place> optimizer_weights_made_at;
  std::optional<Place> model_weights_made_at;
};

using Cause = std::variant<OutOfMemory, ChangedInPlace, SecondBackward, NoGradient, ReducerError,
                           ShapeChange, Stall, NoLearning>;

inline bool is_autograd_error(const Cause& cause) {
  return std::holds_alternative<ChangedInPlace>(cause) ||
         std::holds_alternative<SecondBackward>(cause) || std::holds_alternative<NoGradient>(cause);
}

// The JSON has the key "kind", and one key for each member.
nlohmann::json cause_to_json(const Cause& cause);
// Throws nlohmann::json::exception or InputError if the JSON is not that of a cause.
Cause cause_from_json(const nlohmann::json& in);

// Visits the JSON object of each Place.
void for_each_place(nlohmann::json& in, const std::function<void(nlohmann::json&)>& visit);

void store_cause(Capture& capture, const Cause& cause);

// Returns nothing if the capture has no cause, or if the cause names a frame that it lacks.
std::optional<Cause> stored_cause(const Capture& capture);

template <typename Kind>
std::optional<Kind> stored_cause_as(const Capture& capture) {
  auto cause = stored_cause(capture);
  auto* wanted = cause ? std::get_if<Kind>(&*cause) : nullptr;
  return wanted != nullptr ? std::optional(std::move(*wanted)) : std::nullopt;
}

}  // namespace torchrepro
