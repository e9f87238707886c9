#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "formats/kinds.h"

// The records in a journal's segments. The recorder writes them in the job's process, and the
// collector reads them. See journal_layout.h.
namespace torchrepro::journal {

// The constant that a device copies into the journal to show that earlier copies have completed.
constexpr int64_t kFence = 0x5a5a'1a2d'ed00'5a5a;
// A piece of up to this size is filled with kFence before a device's copy into the piece is queued.
// The copy has completed once no kFence is left, so the piece needs no Fence record behind it.
constexpr size_t kMostPrefilled = 32 << 10;

// Returns whether a device's copy has replaced every kFence that the piece was filled with.
inline bool is_overwritten(std::span<const std::byte> piece) {
  if (piece.size() > kMostPrefilled) return false;
  for (size_t at = 0; at < piece.size(); at += sizeof kFence) {
    if (std::memcmp(&piece[at], &kFence, std::min(sizeof kFence, piece.size() - at)) == 0)
      return false;
  }
  return true;
}

// The kinds of records. Each comment lists the record's body, in which "op" is an op's serial
// number.
enum class Kind : uint32_t {
  kFact,          // key, value. An empty value removes the fact.
  kDeviceName,    // type, name
  kOperator,      // id, name, overload, effect, count, then (name, access) for each parameter
  kFrame,         // caller, line, file, function, text, module
  kWindow,        // Window
  kBegin,         // Begin, then the arguments
  kEnd,           // op, then the results
  kRaise,         // op, message
  kRandom,        // op, then the generator's state
  kBatch,         // op, a tensor, Batch, field, then the samples, padding and inserted values
  kSave,          // Save. All, some or none of its bytes follow in pieces.
  kPiece,         // bytes
  kExtremes,      // op, stream, a tensor, count, then the dimensions searched; one piece follows
  kFence,         // Fence
  kBatchedCopy,   // BatchedCopy; its bytes follow in pieces
  kInCudaGraph,   // op. Replaces kEnd if the op went into a CUDA graph and did not run.
  kLive,          // count, then the Live entries. Replaces the previous kLive record.
  kLarge,         // the Record of a body that is larger than a segment, which follows in parts
  kPart,          // bytes
  kLoader,        // a Loader as a line of JSON. Loaders count from 1.
  kGraph,         // id, then the next part of a Graph and its data. Graphs count from 1.
  kMaker,         // op, storage, operator, frame: what allocated an argument of a failed op
  kLossReading,   // op; one piece follows, which only the recorder reads
  kLosses,        // several Loss entries, each with its samples. Replaces the previous kLosses.
  kStream,        // op, stream. This op and later ops on a device use that stream. 0 if unknown.
  kTrainingStep,  // TrainingStep
  kGenerators,    // for each default generator: its GPU or -1 in one byte, and its state as a text
  kFunction,      // FunctionStart, then the function's name
  kUnmarked,      // scope. The mark that closes the scope could not be queued.
  kNovelty,       // scope, then a torchrepro::Novelty
  kFreedMemory,   // FreedUse
};

// The start of a graph's definition. The 64-bit indices of the `written` inputs follow, and then:
//   kCompiled   Inductor's text of the graph, its call sites as JSON, and each constant's name.
//   kCudaGraph  Whether the graph's marks are conclusive, a count of GraphStorage entries, the
//               entries, and then the kBegin and kEnd records of the graph's ops, unpadded.
//   kTriton     A torchrepro::TritonKernel: its name, its source, a count of parts and each part's
//               members, and then each parameter's name and access.
struct Graph {
  enum class Kind : uint32_t { kCompiled, kCudaGraph, kTriton };

  Kind kind;
  uint32_t written;
};

// Maps a storage id from a CUDA graph's capture to a storage. A storage may have had several ids.
struct GraphStorage {
  uint64_t id;
  // The storage's index among a launch's inputs. Past the inputs if it is no input.
  uint64_t number;
};

// The header of a record. Records start at multiples of 8 bytes. A text in a record's body is a
// 32-bit length followed by the bytes.
struct Record {
  Kind kind;
  uint32_t size;  // The size of the body, before padding.
};

constexpr size_t padded(size_t size) { return (size + 7) & ~size_t{7}; }

// Why a window ended. kGap means that no window was open for a while, so ops may be missing.
enum class Cut : uint32_t { kStart, kStep, kBatch, kSize, kGap };

struct Window {
  uint64_t id;
  Cut cut;  // Why the previous window ended.
  uint32_t threads;
};

// The start of an op.
struct Begin {
  uint64_t op;
  int64_t step;
  uint64_t node;  // In backward, the running autograd node. Otherwise the op's new node, or 0.
  uint32_t operator_id;
  uint32_t frame;
  uint32_t thread;
  Settings settings;
  Phase phase;
  uint8_t default_dtype;
  bool random;
};

// The fields of a BatchTensor, with a count in place of each list.
struct Batch {
  int64_t number;
  uint32_t loader;
  int32_t dim;
  uint32_t samples;
  uint32_t padding;
  uint32_t inserted;
  uint32_t edit_frame;
  uint8_t edit;
  bool computed;
};

// A group of live storages that one operator allocated from one frame.
struct Live {
  int64_t bytes;
  uint32_t count;
  uint32_t operator_id;  // 0 if no recorded op allocated the storages.
  uint32_t frame;
  int8_t device_type;
  int8_t device_index;
};

// Some bytes of a storage: runs of `run` bytes, repeated along two axes. The inner axis is first.
struct StridedBytes {
  int64_t begin = 0;
  int64_t run = 0;
  std::array<int64_t, 2> counts = {1, 1};
  std::array<int64_t, 2> strides = {0, 0};

  [[nodiscard]] int64_t size() const { return run * counts[0] * counts[1]; }
  [[nodiscard]] int64_t end() const {
    return begin + (counts[0] - 1) * strides[0] + (counts[1] - 1) * strides[1] + run;
  }
  bool operator==(const StridedBytes&) const = default;
};

// A storage at one moment. While the storage is alive, the recorded process can tell from a Version
// whether the bytes have changed since.
struct Version {
  uint64_t storage;
  // The StorageImpl's address. Only the recorded process uses it, as a lookup key.
  const void* key;
  uint64_t writes;
};

// One copy that holds many storages of a device.
struct BatchedCopy {
  uint64_t id;  // Counts from 1.
  int64_t size;
  uint32_t stream;
};

// A snapshot of bytes that an op reads.
struct Save {
  uint64_t op;
  Version version;
  StridedBytes strided;
  uint32_t stream;  // The bytes are valid once this stream has completed the copy. 0 for the host.
  SnapshotKind kind;
  bool shared;  // Code that the dispatcher hook cannot see may write to this memory.
  bool weight;
  uint64_t batched_copy = 0;  // If not 0, the bytes lie in this BatchedCopy, and no pieces follow.
  int64_t batched_at = 0;
};

// The fields of a torchrepro::Loss, with a count in place of the samples.
struct Loss {
  int64_t step;
  double value;
  double learning_rate;  // NaN if the rate is not known.
  uint32_t frame;
  uint32_t loader;
  uint32_t samples;
  bool trained;
};

// The end of the latest training step, and how far the next step has come. The record is written
// again whenever it changes, and at the start of each window. A place in the trace is given as the
// serial number of the last op before that place.
struct TrainingStep {
  static constexpr uint64_t kNotYet = UINT64_MAX;

  int64_t finished = 0;  // Counts the steps that a GradScaler skipped too.
  uint64_t ended_after = 0;
  // The ops between `ended_after` and this place complete the finished step. An example is the
  // update of a moving average of the weights.
  uint64_t next_began_after = kNotYet;
  uint64_t update_began_after = kNotYet;  // Where the next step's optimizer began its update.
  int64_t first_ended_at = 0;             // When the first step ended, in nanoseconds since 1970.
  uint64_t ops_dropped = 0;               // Header::ops_dropped at the end of the step.
  bool next_began_with_batch = false;     // Otherwise the boundary between the steps is a guess.

  // A change of the members below does not cause the record to be written.
  bool has_gradients = false;  // The next step has begun a backward pass.
  // The first op since the step's end that wrote to a trained weight outside an optimizer.
  uint64_t weights_edited_by = kNotYet;
};

// A fence or a mark. See recorder/journal/device_queue.h.
struct Fence {
  // Says how a mark relates to its subject. A *scope* is an op or a call of an autograd function
  // that has a mark just before it and a mark just after it.
  enum class Edge : uint32_t { kNone, kPrecedes, kOpens, kCloses };

  int64_t word;  // The device sets this word to kFence.
  uint32_t stream;
  Edge edge = Edge::kNone;
  uint64_t subject = 0;  // An op's serial number, or FunctionStart::scope.
};

// The start of a call of a custom torch.autograd.Function.
struct FunctionStart {
  static constexpr uint64_t kFirstScope = uint64_t{1} << 63U;  // No op has so high a number.

  uint64_t scope;
  int64_t step;
  uint32_t frame;
  bool is_backward;
};

// A launch of a CUDA graph, one of whose ops uses memory that the job has freed.
struct FreedUse {
  uint64_t launch;
  int64_t bytes;
  uint32_t operator_id;  // This member and `used_at` identify the op.
  uint32_t used_at;
  uint32_t freed_at;  // 0 if the frame is not known.
  bool is_unmapped;   // The allocator has returned the memory to the driver, so an access faults.
};

// The type of an encoded argument or result. The comments list what follows the tag.
enum class Tag : uint8_t {
  kNone,
  kFalse,
  kTrue,
  kInteger,
  kNatural,
  kReal,
  kComplex,
  kText,
  kDevice,  // type, index
  kTensor,  // Tensor, then its sizes and its strides
  kSparse,  // layout, coalesced, dims, the sizes, count, then the parts as tagged tensors
  kOpaque,  // a text
  kList,    // count, then the items
};

struct [[gnu::packed]] Tensor {
  uint64_t storage;
  uint64_t address;  // The address of the storage's first byte.
  int64_t offset;
  int8_t device_type;
  int8_t device_index;
  uint8_t dtype;
  uint8_t dims;
  bool conjugate;
  bool negative;
};

}  // namespace torchrepro::journal
