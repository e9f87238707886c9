#pragma once

#include <complex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formats/blob.h"
#include "formats/device_stop.h"
#include "formats/error_kind.h"
#include "formats/facts.h"
#include "formats/kinds.h"
#include "formats/samples.h"
#include "formats/view.h"

// Defines a capture in memory, as plain values that need no libtorch. Start reading at `Capture`.
//
// The collector and the file reader build a Capture. The replayer and the analyses read it, and the
// minimizer edits copies. capture.capnp states the rule for each field, and the functions here
// assume that those rules hold. Only the blobs of a const Capture are unsafe to share between
// threads.
//
// Values refer to each other by number:
// - Storages and operators are indexed from 0.
// - Frames, loaders, graph runs and Triton kernels are numbered from 1, and 0 means none or
// unknown.
namespace torchrepro {

struct Device {
  std::string type = "cpu";
  int index = -1;

  [[nodiscard]] bool is_cpu() const { return type == "cpu"; }
  bool operator==(const Device&) const = default;
};

// A block of memory that tensors are views of. Its contents are in the ops' snapshots.
struct Storage {
  Device device;
  uint8_t alignment = 0;  // The address modulo 256, by which kernels choose code paths.
  bool weight = false;    // The storage holds a leaf tensor that requires a gradient.
  // The name and the frame of the op that allocated the storage. Both are known only for the
  // arguments of an op that raised an error.
  std::string made_by;
  uint32_t made_at = 0;
  // The collector alone knows these two, since no file stores them: the storage's id in the
  // journal, and each address that the storage has had in the job.
  uint64_t journal_id = 0;
  std::vector<uint64_t> addresses;
};

// A sparse tensor. COO has the parts (indices, values). The other layouts have the parts
// (compressed indices, plain indices, values).
struct Sparse {
  SparseLayout layout = SparseLayout::kCoo;
  Shape sizes;
  bool coalesced = false;
  std::vector<View> parts;

  bool operator==(const Sparse&) const = default;
};

// An argument that a replay cannot rebuild, such as a process group, a CUDA stream or a quantized
// tensor.
struct Opaque {
  std::string what;

  bool operator==(const Opaque&) const = default;
};

// An argument or a result of an op. A number in the place of a tensor is a Python scalar, such as
// the 2 in `x * 2`.
struct Value {
  using None = std::monostate;
  using List = std::vector<Value>;

  std::variant<None, bool, int64_t, uint64_t, double, std::complex<double>, std::string, Device,
               View, Sparse, Opaque, List>
      data;

  // Returns a pointer to the value if it has type T, and null otherwise.
  template <typename T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&data);
  }
  template <typename T>
  [[nodiscard]] T* as() {
    return std::get_if<T>(&data);
  }
  bool operator==(const Value&) const = default;
};

struct Parameter {
  std::string name;
  Access access = Access::kRead;
};

// An entry of PyTorch's dispatcher. An `Op` is one call of an operator.
struct Operator {
  std::string name;  // The name includes the namespace, as in "aten::add".
  std::string overload;
  Effect effect = Effect::kCompute;
  std::vector<Parameter> parameters;
};

// The values that a view held just before an op ran.
struct Snapshot {
  SnapshotKind kind = SnapshotKind::kInput;
  View view;
  // Holds every element in row-major order, or a single element that fills the view. The blob is
  // empty if the values could not be saved.
  Blob bytes;
};

// The smallest and largest element of a checked operand that was too large to copy.
struct Extremes {
  View view;
  Blob values;  // The smallest element, then the largest, in the view's dtype.
  // The positions of the two elements, as row-major indices into the view.
  int64_t smallest_at = 0;
  int64_t largest_at = 0;
};

// The values in a batch's tensor that came from a custom collate function, and not from a sample.
struct CollatorValues {
  std::vector<double> padding;   // The values that fill the rows beyond the samples' ends.
  std::vector<double> inserted;  // Other added values, such as a mask token.
  // The tensor could not be checked, so any of its values may come from the collate function.
  bool computed = false;

  bool operator==(const CollatorValues&) const = default;
};

// A tensor that came out of a DataLoader, or a whole copy of such a tensor.
struct BatchTensor {
  static constexpr int kOneSample = -1;
  static constexpr int64_t kUnknownSample = -1;

  // Says how the tensor's values came to differ from the dataset's original values.
  enum class Edit : uint8_t {
    kNone,
    kUnrecorded,  // Something other than an op, such as NumPy, wrote to the delivered tensor.
    // The tensor shares the dataset's memory, which an op wrote to in an earlier batch.
    kInEarlierUse,
  };

  View view;
  int dim = kOneSample;          // The dimension that counts samples, or kOneSample.
  std::vector<int64_t> samples;  // The dataset index of each row. Empty if no index is known.
  CollatorValues collator;
  Edit edit = Edit::kNone;
  uint32_t edit_frame = 0;  // For kInEarlierUse, the frame of the op that wrote to the memory.
  std::string field;  // The tensor's path in the batch, as in `batch["labels"]`. Empty if unknown.
  uint32_t loader = 0;  // The number of the loader that delivered the batch.
  int64_t batch = 0;  // The batch's number, from 1, among the batches of all the process's loaders.
};

// One frame of a Python call stack. A frame and its chain of callers form a stack.
struct Frame {
  uint32_t caller = 0;  // The number of the calling frame.
  std::string file;
  std::string function;
  int line = 0;
  std::string text;        // The whole statement, which may have several lines.
  bool installed = false;  // The file belongs to an installed package or to the standard library.
  // The path of the nn.Module that the frame calls, as in "model.encoder.embed".
  std::string module;
};

// Marks an op of a minimized capture that fails by producing a NaN or an inf, and not by raising an
// error.
struct Watch {
  enum class Kind : uint8_t {
    kNone,
    kMakes,     // The op fails if it makes an inf from finite inputs, or a NaN from no NaN.
    kPassesOn,  // The op fails if an input and the output are both non-finite.
  };

  Kind kind = Kind::kNone;
  // The watched output is an argument that the op writes to, not a result.
  bool in_argument = false;
  // The index of that argument or result.
  uint32_t slot = 0;
};

// One run of a graph that bypassed the dispatcher. The trace holds the graph's ops in place of the
// launch. If the run did not return, an opaque launch follows those ops and holds the ending.
struct GraphRun {
  enum class Kind : uint8_t {
    kCompiled,   // An Inductor graph. Its kernels fuse the ops, and so round differently.
    kCudaGraph,  // A CUDA graph. It runs the same kernels as the ops did.
  };

  Kind kind = Kind::kCompiled;
  uint32_t frame = 0;    // The frame that launched the graph.
  bool returned = true;  // If false, any op of the graph may be the one that failed.
  bool dynamic = false;  // The graph was compiled for dynamic shapes.
};

// The source of a Triton kernel, as a Python module that imports only Triton.
struct TritonKernel {
  // Says where one of the module's functions came from.
  struct Part {
    int source_line = 0;  // The line of the function's `def` in the module.
    std::string file;
    int line = 0;
  };

  std::string name;
  std::string source;
  std::vector<Parameter> parameters;
  std::vector<Part> parts;  // In the order of their lines in the module.
};

// One call of an operator, with everything that was saved in order to replay the call.
struct Op {
  uint32_t operator_id = 0;
  // Holds one value for each of the operator's parameters.
  std::vector<Value> arguments;
  std::vector<Value> results;
  Ending ending = Ending::kReturned;
  std::string error;
  Phase phase = Phase::kForward;
  int64_t step = 0;
  uint32_t frame = 0;
  uint32_t forward_frame = 0;  // For a backward op, the frame that created its autograd node.
  Settings settings = kDefaultSettings;
  DType default_dtype = DType::kFloat32;
  // The state of the generator that the op drew from. Empty if no state was saved.
  Blob random_state;
  // True if the op draws random numbers.
  bool random = false;
  std::vector<Snapshot> snapshots;
  std::vector<Extremes> extremes;
  std::vector<BatchTensor> batch;
  Watch watch;
  ErrorKind error_kind = ErrorKind::kOther;
  // The op ran neither on the thread that failed nor in a backward pass.
  bool on_other_thread = false;
  uint32_t graph_run = 0;  // The number of the graph run that the op is part of.
  // The number of the op, or of its graph's launch, in the journal. No file stores the number.
  uint64_t serial = 0;
  // For an op of a CUDA graph with conclusive marks, the op's number when the graph was captured.
  // No file stores this number either.
  uint64_t serial_in_graph = 0;
  uint64_t node = 0;  // See journal::Begin::node. No file stores this number either.
};

// How the recorded process ended. formats/process_end.h works out these values.
struct ProcessEnd {
  enum class Kind : uint8_t {
    kUnknown,
    kException,  // An uncaught exception that matches none of the kinds below.
    kExit,       // The process exited with an exit code.
    kSignal,
    kVanished,  // The process was killed or exited, and left no record of how.
    kDeviceFault,
    kOutOfMemory,
    kNonFinite,    // A value was not finite. The NaN guard stopped the job, or the job continued.
    kStopped,      // The process got SIGTERM, as when a launcher stops the other ranks.
    kLostPeer,     // The connection to another rank broke.
    kPeerTimeout,  // The process timed out waiting for another rank.
    kChildFailed,  // The process is a launcher, and one of its children failed.
  };

  Kind kind = Kind::kUnknown;
  ErrorKind error = ErrorKind::kOther;  // The kind of the error that ended the process.
  int signal = 0;                       // The signal that killed the process, if known.
  bool devices_healthy = false;         // The devices passed a health check after the failure.
};

// A group of tensors that were alive when memory ran out. One operator on one line made them all.
struct LiveTensors {
  Device device;
  int64_t bytes = 0;
  int64_t count = 0;
  std::optional<uint32_t> operator_id;  // Empty if no recorded op made the tensors.
  uint32_t frame = 0;
};

// One call of a collective, such as an all-reduce. The ranks of a process group must make the same
// calls in the same order.
struct Collective {
  static constexpr int64_t kAnyCount = -1;

  std::string group;  // torch's name for the process group, which is the same on all its ranks.
  int64_t group_size = 0;
  int64_t number = 0;  // The call's number, from 1, among this rank's calls in the group.
  std::string name;    // The name in torch.distributed, as in "all_reduce".
  uint32_t frame = 0;
  int64_t step = 0;
  // How many tensors this rank passed. `dtype` and `sizes` describe the first.
  int64_t tensors = 0;
  DType dtype = DType::kUInt8;
  Shape sizes;
  int64_t elements = kAnyCount;  // The count of elements that all ranks must agree on.
};

// One loss of the job's recent history.
struct Loss {
  int64_t step = 0;
  double value = 0;  // The value without GradScaler's scale.
  // The frame that computed the loss or began its backward pass. Each frame has its own loss curve.
  uint32_t frame = 0;
  // True if a backward pass began at the loss. Otherwise the loss is only the result of a loss
  // function.
  bool trained = false;
  // The largest learning rate of the loss's step, or else of the step before.
  std::optional<double> learning_rate;
  uint32_t loader = 0;  // The number of the loader that delivered the loss's batch.
  std::vector<int64_t> samples;
};

// Everything that was recorded about one failure of one process.
struct Capture {
  Facts facts;
  std::vector<Operator> operators;
  std::vector<Storage> storages;
  std::vector<Frame> frames;
  // The trace, in the order in which the ops ended.
  std::vector<Op> ops;
  ProcessEnd end;
  std::vector<LiveTensors> live;
  // The latest calls of each group, in the order of the calls.
  std::vector<Collective> collectives;
  std::vector<Loader> loaders;
  SampleFindings findings;
  std::vector<GraphRun> graph_runs;
  std::vector<Loss> losses;  // The oldest loss comes first.
  // What a diagnosis found with the whole model while the job was recorded, or nothing. See
  // replayer/analysis/model_findings.h.
  Bytes model_findings;
  std::vector<TritonKernel> triton_kernels;
  std::optional<DeviceStop> device_stop;
};

// Visits each view in a value or in a list of values, including the parts of sparse tensors.
template <typename V, typename Visit>
void for_each_view(V& value, const Visit& visit) {
  if constexpr (!std::is_same_v<std::remove_const_t<V>, Value>) {
    for (auto& item : value) for_each_view(item, visit);
  } else if (auto* view = value.template as<View>()) {
    visit(*view);
  } else if (auto* sparse = value.template as<Sparse>()) {
    for (auto& part : sparse->parts) visit(part);
  } else if (auto* list = value.template as<Value::List>()) {
    for_each_view(*list, visit);
  }
}

// Visits each view in the op's arguments, results, snapshots, extremes and batch tensors.
template <typename O, typename Visit>
void for_each_view_in_op(O& op, const Visit& visit) {
  for_each_view(op.arguments, visit);
  for_each_view(op.results, visit);
  for (auto& snapshot : op.snapshots) visit(snapshot.view);
  for (auto& extremes : op.extremes) visit(extremes.view);
  for (auto& tensor : op.batch) visit(tensor.view);
}

using ViewVisitor = std::function<void(const View&)>;

// Visits the arguments whose elements the op reads.
void for_each_read(const Capture& capture, const Op& op, const ViewVisitor& visit);

// Visits the arguments that the op writes to, and its results.
void for_each_write(const Capture& capture, const Op& op, const ViewVisitor& visit);

// Return the views that `for_each_read` and `for_each_write` visit.
std::vector<View> reads_of(const Capture& capture, const Op& op);
std::vector<View> writes_of(const Capture& capture, const Op& op);

// Returns the views that the op may read, without duplicates. A custom op or a collective may read
// an argument that its schema declares as only written.
std::vector<View> possible_reads_of(const Capture& capture, const Op& op);

const Operator& operator_of(const Capture& capture, const Op& op);

// Returns the name with its overload, as in "aten::add.Tensor".
std::string full_name(const Operator& op);

// Returns the index of the parameter with this name.
std::optional<size_t> find_parameter(const Operator& op, std::string_view name);

// Returns the argument with this name, or null.
const Value* find_argument(const Capture& capture, const Op& op, std::string_view name);

// Returns the accelerator that the op ran on, or the CPU if the op used none.
Device device_of(const Capture& capture, const Op& op);

bool uses_only_cpu(const Capture& capture);

// Returns the fact with this key, or an empty string.
std::string fact(const Capture& capture, std::string_view key);

// Returns whether the op takes the stack of its forward op. A backward op does, unless it is a
// kernel or a custom op that the user's own code has called.
bool is_placed_at_forward_op(const Capture& capture, const Op& op);

// Returns the innermost frame of the op's stack that is in the user's own code, or null.
const Frame* source_of(const Capture& capture, const Op& op);

// Returns the innermost of this frame and its callers that is in the user's own code, or null.
const Frame* source_of(const Capture& capture, uint32_t frame);

// Returns the op's whole stack, the innermost frame first.
std::vector<const Frame*> stack_of(const Capture& capture, const Op& op);

// Returns the path of the innermost nn.Module on the op's stack, or an empty string.
std::string module_of(const Capture& capture, const Op& op);

// Returns the graph run that the op is part of, or null.
const GraphRun* graph_run_of(const Capture& capture, const Op& op);

// Returns whether the job ran Inductor's code in place of the op's own kernel.
bool is_in_inductor_graph(const Capture& capture, const Op& op);

// Returns the loader with this number, or null for 0.
const Loader* loader_of(const Capture& capture, uint32_t loader);

// Returns how many collectives had been called in this process group.
int64_t count_in_group(const std::vector<Collective>& collectives, std::string_view group);

// Returns a capture with only the ops at these indices, and the storages and operators that those
// ops use. Storages and operators are renumbered. No snapshot is added for the inputs that the
// removed ops computed.
Capture keep_ops(const Capture& capture, const std::vector<size_t>& ops);

}  // namespace torchrepro
