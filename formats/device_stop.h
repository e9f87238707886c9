#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Says how far a device had come when a fault killed its context. The collector works this out from
// the marks that the device wrote into the journal. Ops are given by their indices in the capture,
// and frames by their numbers.
namespace torchrepro {

// One way in which a tensor argument differs from that argument in all earlier calls.
struct Novelty {
  // Each comment says what `value`, `least` and `most` hold. Captures store these numbers.
  enum class Kind : uint8_t {
    kDtype,      // The code of a dtype.
    kDims,       // The number of dimensions.
    kSize,       // The size of dimension `dim`.
    kStrides,    // Nothing. The tensor is the first that is not contiguous.
    kAlignment,  // The largest power of two, up to 16, that divides the first element's address.
  };

  Kind kind = Kind::kSize;
  uint32_t argument = 0;  // The argument's index in the call.
  uint32_t dim = 0;
  int64_t value = 0;
  // The range of the earlier calls.
  int64_t least = 0;
  int64_t most = 0;
  int64_t earlier_calls = 0;
};

// A call of a custom torch.autograd.Function. The trace shows only the ops inside such a call.
struct FunctionCall {
  std::string name;
  bool is_backward = false;
  uint32_t frame = 0;
  int64_t step = 0;
};

// Memory that an op of a CUDA graph uses, and that the job freed after it had captured the graph.
// The allocator has returned the memory to the driver.
struct FreedMemory {
  size_t op = 0;
  uint32_t freed_at = 0;  // A frame, or 0 if the line is not known.
  int64_t bytes = 0;
};

struct DeviceStop {
  // What came of running `ops` again on a GPU, if none of them faulted.
  enum class Rerun : uint8_t { kNotRun, kPassed, kPassedOnPlaceholders };

  // The ops that may have been running, in order. A kernel that the recorder cannot see may have
  // been running in their place.
  std::vector<size_t> ops;
  // Several streams had work in flight. The members below are then empty, apart from `rerun`.
  bool on_several_streams = false;
  // The ops on either side of `ops`, if the capture has them.
  std::optional<size_t> last_completed;
  std::optional<size_t> first_not_run;

  // The device had passed the mark just before this op, graph run or call, and had not reached the
  // mark just after it. At most one of the three is set.
  std::optional<size_t> inside_op;
  uint32_t inside_graph_run = 0;
  std::optional<FunctionCall> inside_function;
  std::vector<Novelty> novelties;  // These describe `inside_op` or `inside_function`.
  std::optional<FreedMemory> freed;

  Rerun rerun = Rerun::kNotRun;
};

}  // namespace torchrepro
