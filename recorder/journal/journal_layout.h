#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "formats/kinds.h"

namespace torchrepro::journal {

constexpr uint64_t kMagic = 0x09'4c'4e'52'4a'50'52'54;  // The top byte is the layout's version.
// The constant that a device copies into the journal to show that earlier copies have completed.
constexpr int64_t kFence = 0x5a5a'1a2d'ed00'5a5a;
// A piece of up to this size is filled with kFence before a device's copy into the piece is queued.
// The copy has completed once no kFence is left, so the piece needs no Fence record behind it.
constexpr size_t kMostPrefilled = 32 << 10;
constexpr size_t kMostSegments = 1 << 16;

// Returns whether a device's copy has replaced every kFence that the piece was filled with.
inline bool is_overwritten(std::span<const std::byte> piece) {
  if (piece.size() > kMostPrefilled) return false;
  for (size_t at = 0; at < piece.size(); at += sizeof kFence) {
    if (std::memcmp(&piece[at], &kFence, std::min(sizeof kFence, piece.size() - at)) == 0)
      return false;
  }
  return true;
}

// The state of the recorded process.
enum class State : uint32_t {
  kRunning,
  kClean,
  kFailed,     // An exception was not caught. FailureTexts describes it.
  kExited,     // The process exited with Header::code, which is not 0.
  kSignalled,  // The process crashed with the signal Header::code.
};

enum class Log : uint32_t { kDefinitions, kEvents };

struct Segment {
  std::atomic<uint64_t> order;  // Counts up with each segment opened. 0 while the segment is free.
  std::atomic<uint32_t> used;
  Log log;
};

// The description of a failure. Each text ends with a zero byte.
struct FailureTexts {
  using Text = std::array<char, 1 << 15>;
  Text reported;
  Text traceback;
  Text causes;    // The message of each exception in the chain.
  Text uncaught;  // The message of a C++ exception that aborted the process.
  Text device_error;
  Text memory;
  Text set_up;  // Lines of "key=value", with the keys of formats/facts.h.
};

// Copies as much of the text as fits: its start, or with `keep_end` its end.
template <size_t Size>
void put_text(std::array<char, Size>& to, std::string_view text, bool keep_end = false) {
  const size_t size = std::min(text.size(), Size - 1);
  text.copy(to.data(), size, keep_end ? text.size() - size : 0);
  to[size] = '\0';
}

template <size_t Size>
std::string text_of(const std::array<char, Size>& text) {
  return {text.begin(), std::ranges::find(text, '\0')};
}

// The main thread's number. Other threads are numbered by their kernel thread id.
constexpr uint32_t kMainThread = 1;

// A range of the log of events. A position is the `order` of a segment.
struct EventRange {
  uint64_t first_window = 0;  // Events before this window's record are stale.
  uint64_t first_position = 0;
  uint64_t last_position = UINT64_MAX;
  uint32_t last_used = UINT32_MAX;  // How many bytes of the last segment are in the range.
};

// An error that may yet end the job, and the events that led up to the error. Later ops do not push
// these events out of the journal.
struct PendingError {
  enum class Kind : uint8_t {
    kOp,           // An op or the NaN guard raised the error.
    kOther,        // An op began while its thread was handling the exception.
    kDeviceFault,  // The error has left a device dead.
  };

  uint64_t id;  // Counts up. 0 while the entry is free or is being written.
  EventRange events;
  int64_t at;          // Nanoseconds since 1970.
  uint64_t exception;  // See RawStack::handled_exception. 0 if the exception is not known.
  uint32_t thread;
  uint32_t frame;
  Kind kind;
  bool checks_operand;  // A bad label or index can make the op fail.
  bool left_handler;    // The thread has since run an op outside any exception handler.
  bool went_on;         // The thread has since ended a step, or called an op from the same frame.
  std::array<char, 1024> message;
};

// Asks the collector to write a capture of some events while the job goes on. The reason is a
// non-finite event (a NaN or an inf was noticed), or a step that the user requested.
struct CaptureRequest {
  enum class State : uint32_t {
    kFree,
    kHeld,     // The events are retained, but the recorder has not asked for the capture yet.
    kRaised,   // The collector must write the capture.
    kWritten,  // The collector has written the capture, so the recorder may free the events.
  };
  enum class Subject : uint8_t { kLoss, kGradients, kStatistics, kStep };

  // Names a tensor: an op's first result, or one of the op's arguments.
  struct Place {
    static constexpr uint32_t kResult = UINT32_MAX;

    uint64_t op = 0;
    uint32_t argument = kResult;
  };

  struct Details {
    EventRange events;
    int64_t at;  // Nanoseconds since 1970.
    Subject subject;
    Place place;
    Place statistics;  // A running variance that the same step corrupted. Its op is 0 if none.
    double value;
    int64_t skipped_steps;
    uint64_t window;
    uint32_t thread;
    bool was_last;  // The job ended in `window` or in the next window.
  };

  std::atomic<State> state;
  Details details;
};

// The fields of a torchrepro::Collective.
struct CollectiveCall {
  uint64_t sequence;  // Orders the calls of all process groups.
  int64_t number;     // 0 while the entry is free or is being written.
  int64_t step;
  int64_t elements;
  uint32_t frame;
  uint32_t tensors;
  uint8_t dtype;
  uint8_t rank;
  std::array<int64_t, 8> sizes;
  std::array<char, 32> name;
};

struct ProcessGroup {
  std::array<char, 64> name;
  int64_t size;
  int64_t count;
  std::array<CollectiveCall, 64> calls;  // A ring of the latest calls.
};

// The start of the journal's memory. The collector writes only `sharing_processes` and the state
// kWritten of a capture request.
struct alignas(1 << 16) Header {
  uint64_t magic;
  uint64_t segment_size;
  int32_t pid;             // The recorded process's id inside `pid_namespace`.
  uint64_t pid_namespace;  // See own_pid_namespace.
  // The number of processes that divide the machine's memory, or 0 if they need not divide it.
  std::atomic<uint32_t> sharing_processes;
  std::atomic<uint64_t> segment_count;  // The number of segments that have been mapped so far.

  // How the process ended.
  std::atomic<State> state;
  int32_t code;
  int64_t failed_at;
  uint32_t failed_thread;               // 0 if the thread is not known.
  std::array<char, 16> crashed_thread;  // The thread's name. Empty for the main thread.
  uint64_t failed_exception;            // See PendingError::exception.
  bool devices_checked;       // After the failure, each device was found to be idle or dead.
  std::atomic<bool> settled;  // The process has failed, and will write nothing more.

  // The job's progress, and the events that the journal retains.
  std::atomic<uint64_t> first_window;  // The start of the latest events. See EventRange.
  std::atomic<uint64_t> first_position;
  std::atomic<int64_t> steps;
  uint64_t ops_dropped;
  FailureTexts failure_texts;
  std::array<PendingError, 8> pending_errors;
  // The last entry is for a requested step, and the other entries are for non-finite events.
  std::array<CaptureRequest, 6> alarms;

  // The collectives of each process group. See CollectiveLog.
  std::atomic<uint32_t> group_count;
  std::array<ProcessGroup, 64> groups;

  std::array<Segment, kMostSegments> segments;
};

// The kinds of records. Each comment lists the record's body, in which "op" is an op's serial
// number.
enum class Kind : uint32_t {
  kFact,         // key, value. An empty value removes the fact.
  kDeviceName,   // type, name
  kOperator,     // id, name, overload, effect, count, then (name, access) for each parameter
  kFrame,        // caller, line, file, function, text, module
  kWindow,       // Window
  kBegin,        // Begin, then the arguments
  kEnd,          // op, then the results
  kRaise,        // op, message
  kRandom,       // op, then the generator's state
  kBatch,        // op, a tensor, Batch, field, then the samples, padding and inserted values
  kSave,         // Save. All, some or none of its bytes follow in pieces.
  kPiece,        // bytes
  kExtremes,     // op, stream, a tensor, count, then the dimensions searched; one piece follows
  kFence,        // Fence
  kBatchedCopy,  // BatchedCopy; its bytes follow in pieces
  kCaptured,     // op. Replaces kEnd if the op went into a CUDA graph and did not run.
  kLive,         // count, then the Live entries. Replaces the previous kLive record.
  kLarge,        // the Record of a body that is larger than a segment, which follows in parts
  kPart,         // bytes
  kLoader,       // a Loader as a line of JSON. Loaders count from 1.
  kGraph,        // id, then the next part of a Graph and its data. Graphs count from 1.
  kMaker,        // op, storage, operator, frame: what allocated an argument of a failed op
  kLossReading,  // op; one piece follows, which only the recorder reads
  kLosses,       // several Loss entries, each with its samples. Replaces the previous kLosses.
  kBackup,       // Backup; its bytes follow in pieces
};

// The start of a graph's definition. The 64-bit indices of the `written` inputs follow, and then:
//   kCompiled   Inductor's text of the graph, its call sites as JSON, and each constant's name.
//   kCudaGraph  A count of GraphStorage entries, the entries, and then the kBegin and kEnd records
//               of the graph's ops, unpadded.
struct Graph {
  enum class Kind : uint32_t { kCompiled, kCudaGraph };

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
  StridedBytes region;
  uint32_t stream;  // The bytes are valid once this stream has completed the copy. 0 for the host.
  SnapshotKind kind;
  bool shared;  // Code that the dispatcher hook cannot see may write to this memory.
  bool weight;
  uint64_t gather = 0;  // If not 0, the bytes lie in this BatchedCopy, and no pieces follow.
  int64_t batched_at = 0;
};

// A weight's whole storage, copied just before an op wrote to it. The backup supplies the bytes
// that earlier Saves of the same version left out.
struct Backup {
  Version version;
  int64_t size;
  uint32_t stream;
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

struct Fence {
  int64_t word;  // The device sets this word to kFence.
  uint32_t stream;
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
  kSparse,  // layout, coalesced, rank, the sizes, count, then the parts as tagged tensors
  kOpaque,  // a text
  kList,    // count, then the items
};

struct [[gnu::packed]] Tensor {
  uint64_t storage;
  int64_t offset;
  int8_t device_type;
  int8_t device_index;
  uint8_t alignment;
  uint8_t dtype;
  uint8_t rank;
  bool conjugate;
  bool negative;
};

}  // namespace torchrepro::journal
