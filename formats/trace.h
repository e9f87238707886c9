#pragma once

#include <complex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formats/blob.h"
#include "formats/error_kind.h"
#include "formats/facts.h"
#include "formats/kinds.h"
#include "formats/samples.h"
#include "formats/view.h"

// A capture as plain values, without libtorch. The collector and the reader build one, the replayer
// and the analyses read it, and the minimizer edits copies. capture.capnp states the rule for each
// field, and the functions here assume that those rules hold.
namespace torchrepro {

struct Device {
  std::string type = "cpu";
  int index = -1;

  [[nodiscard]] bool is_cpu() const { return type == "cpu"; }
  bool operator==(const Device&) const = default;
};

struct Storage {
  Device device;
  uint8_t alignment = 0;  // Its address modulo 256: kernels pick code paths by it.
  bool weight = false;    // It holds a leaf tensor that requires a gradient.
  // The op that allocated it, and where. Known only for the arguments of an op that raised.
  std::string made_by;
  uint32_t made_at = 0;
};

// COO has the parts (indices, values); the other layouts have (compressed, plain, values).
struct Sparse {
  SparseLayout layout = SparseLayout::kCoo;
  Shape sizes;
  bool coalesced = false;
  std::vector<View> parts;

  bool operator==(const Sparse&) const = default;
};

// An argument that cannot be rebuilt: a process group, a stream, a quantized tensor.
struct Opaque {
  std::string what;

  bool operator==(const Opaque&) const = default;
};

// An argument or result. A number in a tensor's place is a Python scalar, as in `x * 2`.
struct Value {
  using None = std::monostate;
  using List = std::vector<Value>;

  std::variant<None, bool, int64_t, uint64_t, double, std::complex<double>, std::string, Device,
               View, Sparse, Opaque, List>
      data;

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

struct Operator {
  std::string name;  // With its namespace: "aten::add".
  std::string overload;
  Effect effect = Effect::kCompute;
  std::vector<Parameter> parameters;
};

// What a view held just before an op ran.
struct Snapshot {
  SnapshotKind kind = SnapshotKind::kInput;
  View view;
  // Every element in row-major order, or one element that fills the view, or, if it could not be
  // saved, nothing.
  Blob bytes;
};

// The smallest and largest element of a checked operand that was too large to copy.
struct Extremes {
  View view;
  Blob values;  // The smallest, then the largest, in the view's dtype.
  int64_t smallest_at = 0;
  int64_t largest_at = 0;
};

// The values in a batch's tensor that a custom collate function made, and no sample held.
struct CollatorValues {
  std::vector<double> padding;   // What fills the rows beyond their samples' ends.
  std::vector<double> inserted;  // Others, such as a mask token.
  bool computed = false;         // Any value may be the collator's: it could not be checked.

  bool operator==(const CollatorValues&) const = default;
};

// A tensor that came out of a DataLoader, or a whole copy of one.
struct BatchTensor {
  static constexpr int kOneSample = -1;
  static constexpr int64_t kUnknownSample = -1;

  // How its values came to differ from those that the dataset was built with.
  enum class Edit : uint8_t {
    kNone,
    kUnrecorded,    // Since the loader gave it, and not by an op: through NumPy, for example.
    kInEarlierUse,  // It is the dataset's own memory, and an op wrote to it in an earlier batch.
  };

  View view;
  int dim = kOneSample;          // The dimension that counts samples.
  std::vector<int64_t> samples;  // The dataset index of each row; empty if none is known.
  CollatorValues collator;
  Edit edit = Edit::kNone;
  uint32_t edit_frame = 0;  // With kInEarlierUse, the line that wrote to it.
  std::string field;        // Where it lies in the batch: `batch["labels"]`. Empty if not known.
  uint32_t loader = 0;      // Loaders count from 1; 0 if it is not known.
  int64_t batch = 0;        // Counts the batches of all the process's loaders, from 1.
};

struct Frame {
  uint32_t caller = 0;  // Frames count from 1; 0 is no frame.
  std::string file;
  std::string function;
  int line = 0;
  std::string text;        // The whole statement, which may have several lines.
  bool installed = false;  // In an installed package or the standard library.
  std::string module;      // If this frame calls an nn.Module, its path: "model.encoder.embed".
};

// Marks the op of a shrunk case that fails by giving a NaN or an inf, and not by an error.
struct Watch {
  enum class Kind : uint8_t {
    kNone,
    kMakes,     // The output is worse than any input.
    kPassesOn,  // An input and the output are both not finite.
  };

  Kind kind = Kind::kNone;
  bool in_argument = false;  // Else the output is a result.
  uint32_t slot = 0;
};

// One run of a graph of ops that bypassed the dispatcher. The trace holds the graph's ops in its
// place. If the run did not return, a `torchrepro::compiled` entry after them holds its ending.
struct GraphRun {
  enum class Kind : uint8_t {
    kCompiled,   // By Inductor, whose kernels fuse the ops and round in their own way.
    kCudaGraph,  // The ops' own kernels, as they were captured.
  };

  Kind kind = Kind::kCompiled;
  uint32_t frame = 0;    // That called or launched it.
  bool returned = true;  // Otherwise any of its ops may be the one that failed.
  bool dynamic = false;  // It was compiled for sizes that vary.
};

struct Op {
  uint32_t operator_id = 0;
  std::vector<Value> arguments;
  std::vector<Value> results;
  Ending ending = Ending::kReturned;
  std::string error;
  Phase phase = Phase::kForward;
  int64_t step = 0;
  uint32_t frame = 0;
  uint32_t forward_frame = 0;  // In backward: where the autograd node was made.
  Settings settings = kDefaultSettings;
  DType default_dtype = DType::kFloat32;
  Blob random_state;  // Of the generator that it drew from. Empty if it drew nothing.
  bool random = false;
  std::vector<Snapshot> snapshots;
  std::vector<Extremes> extremes;
  std::vector<BatchTensor> batch;
  Watch watch;
  ErrorKind error_kind = ErrorKind::kOther;
  bool on_other_thread = false;  // Not on the thread that failed, nor in a backward pass.
  uint32_t graph_run = 0;        // Graph runs count from 1; 0 if the op was called by itself.
};

// How the recorded process ended. formats/process_end.h works it out.
struct ProcessEnd {
  enum class Kind : uint8_t {
    kUnknown,
    kException,  // An uncaught one that is none of the kinds below.
    kExit,       // With a code that is not 0.
    kSignal,
    kVanished,  // Killed or exited, with no record of how.
    kDeviceFault,
    kOutOfMemory,
    kNonFinite,    // A value was not finite. `record --nan` stopped it, or it went on.
    kStopped,      // By SIGTERM, as a launcher stops the other ranks.
    kLostPeer,     // The connection to another rank broke.
    kPeerTimeout,  // It timed out waiting for another rank.
    kChildFailed,  // It is a launcher, and one of its processes failed.
  };

  Kind kind = Kind::kUnknown;
  ErrorKind error = ErrorKind::kOther;  // Of the error that it ended with.
  int signal = 0;                       // That killed it, if that is known.
  bool devices_healthy = false;         // They were checked after the failure, with no error.
};

// Tensors that were alive when memory ran out, and were all made by one op on one line.
struct LiveTensors {
  Device device;
  int64_t bytes = 0;
  int64_t count = 0;
  std::optional<uint32_t> operator_id;  // Nothing if no recorded op made them.
  uint32_t frame = 0;
};

// One call of a collective, such as an all-reduce. The ranks of a process group must make the same
// calls in the same order.
struct Collective {
  static constexpr int64_t kAnyCount = -1;

  std::string group;  // torch's name for the process group, which all its ranks share.
  int64_t group_size = 0;
  int64_t number = 0;  // Among this rank's calls in the group, from 1.
  std::string name;    // As torch.distributed has it: "all_reduce".
  uint32_t frame = 0;
  int64_t step = 0;
  int64_t tensors = 0;  // How many this rank brought. The dtype and sizes are those of the first.
  DType dtype = DType::kUInt8;
  Shape sizes;
  int64_t elements = kAnyCount;  // The count that all ranks must agree on.
};

// One loss of the job's recent history.
struct Loss {
  int64_t step = 0;
  double value = 0;      // Without GradScaler's scale.
  uint32_t frame = 0;    // That computed it, or began its backward pass. Each has its own curve.
  bool trained = false;  // A backward pass began at it. Otherwise it is a loss function's result.
  std::optional<double> learning_rate;  // The largest of its step, or else of the step before.
  uint32_t loader = 0;                  // Loaders count from 1; 0 if its batch is not known.
  std::vector<int64_t> samples;
};

struct Capture {
  Facts facts;
  std::vector<Operator> operators;
  std::vector<Storage> storages;
  std::vector<Frame> frames;
  std::vector<Op> ops;
  ProcessEnd end;
  std::vector<LiveTensors> live;
  std::vector<Collective> collectives;  // The latest of each group, in the order of the calls.
  std::vector<Loader> loaders;
  SampleFindings findings;
  std::vector<GraphRun> graph_runs;
  std::vector<Loss> losses;  // The oldest first.
};

// Visits each strided tensor in a value, the parts of sparse ones included.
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

// Visits each view that an op names anywhere.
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

// The same, as lists.
std::vector<View> reads_of(const Capture& capture, const Op& op);
std::vector<View> writes_of(const Capture& capture, const Op& op);

const Operator& operator_of(const Capture& capture, const Op& op);

// "aten::add.Tensor"
std::string full_name(const Operator& op);

std::optional<size_t> find_parameter(const Operator& op, std::string_view name);

// The argument with this name, or null.
const Value* find_argument(const Capture& capture, const Op& op, std::string_view name);

// The accelerator that the op ran on, or else the CPU.
Device device_of(const Capture& capture, const Op& op);

bool uses_only_cpu(const Capture& capture);

// The fact with this key, or an empty text.
std::string fact(const Capture& capture, std::string_view key);

// The user's own innermost frame for an op; for a backward op, that of its forward op.
const Frame* source_of(const Capture& capture, const Op& op);

// The same for the stack that ends in this frame. Null if all of it is in installed packages.
const Frame* source_of(const Capture& capture, uint32_t frame);

// An op's stack as a whole, the innermost frame first.
std::vector<const Frame*> stack_of(const Capture& capture, const Op& op);

// The path of the innermost module on that stack, or an empty text.
std::string module_of(const Capture& capture, const Op& op);

// Null for an op that was called by itself.
const GraphRun* graph_run_of(const Capture& capture, const Op& op);

// Whether the job ran Inductor's code in place of the op's own kernel.
bool is_in_inductor_graph(const Capture& capture, const Op& op);

// Null for 0.
const Loader* loader_of(const Capture& capture, uint32_t loader);

// How many collectives had been called in this group.
int64_t count_in_group(const std::vector<Collective>& collectives, std::string_view group);

// Only these ops, as they are, with the storages and operators that they name.
Capture keep_ops(const Capture& capture, const std::vector<size_t>& ops);

}  // namespace torchrepro
