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

// The journal's memory, as the recorder writes it and the collector reads it. It holds no pointer
// to follow, and is valid at every instant: a record counts once its segment's `used` covers it.
//
// A Header is followed by segments of equal size. Each belongs to one of two logs: definitions,
// which stay, and events, whose oldest segments are reused unless a PendingError or an
// CaptureRequest needs them.
namespace torchrepro::journal {

constexpr uint64_t kMagic = 0x09'4c'4e'52'4a'50'52'54;  // Its top byte is the layout's version.
constexpr int64_t kFence = 0x5a5a'1a2d'ed00'5a5a;
// A piece of up to this size is filled with marks before a device's copy into it is queued. It has
// landed once none is left, and so needs no mark of its own behind it.
constexpr size_t kMostPrefilled = 32 << 10;
constexpr size_t kMostSegments = 1 << 16;

// Whether the device's copy has replaced every prefilled mark.
inline bool is_overwritten(std::span<const std::byte> piece) {
  if (piece.size() > kMostPrefilled) return false;
  for (size_t at = 0; at < piece.size(); at += sizeof kFence) {
    if (std::memcmp(&piece[at], &kFence, std::min(sizeof kFence, piece.size() - at)) == 0)
      return false;
  }
  return true;
}

enum class State : uint32_t {
  kRunning,
  kClean,
  kFailed,     // By an uncaught exception, which FailureTexts describes.
  kExited,     // With the exit code `code`, which is not 0.
  kSignalled,  // By the signal `code`.
};

enum class Log : uint32_t { kDefinitions, kEvents };

struct Segment {
  std::atomic<uint64_t> order;  // Its place among all segments ever opened; 0 while it is free.
  std::atomic<uint32_t> used;
  Log log;
};

// Texts that end with a zero byte.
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

// Copies as much as fits, from the start of the text or with `keep_end` from its end.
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

// A stretch of the log of events. A position is the `order` of a segment.
struct EventRange {
  uint64_t first_window = 0;  // Events before this window's record are stale.
  uint64_t first_position = 0;
  uint64_t last_position = UINT64_MAX;
  uint32_t last_used = UINT32_MAX;  // The bytes of the last segment that belong to it.
};

// An error that may yet end the job, and the events that led up to it. Later ops do not push these
// out of the journal.
struct PendingError {
  enum class Kind : uint8_t {
    kOp,           // An op raised it, or `--nan` did.
    kOther,        // An op began while its thread was handling it.
    kDeviceFault,  // It has left a device dead.
  };

  uint64_t id;  // Counts up. 0 while the entry is free or is being written.
  EventRange events;
  int64_t at;          // Nanoseconds since 1970.
  uint64_t exception;  // See RawStack::handled_exception. 0 if it is not known.
  uint32_t thread;
  uint32_t frame;
  Kind kind;
  bool checks_operand;  // Its op is one that a bad label or index makes fail.
  bool left_handler;    // Its thread has since run an op outside any exception handler.
  bool went_on;         // Its thread has since ended a step, or called an op from the same place.
  std::array<char, 1024> message;
};

// A value that was not finite in a job that goes on, and the events that led up to it. A step that
// was saved on request is handed over in the same way.
struct CaptureRequest {
  enum class State : uint32_t {
    kFree,
    kHeld,     // It may yet turn out to be a step that GradScaler skips.
    kRaised,   // The collector is to write its capture.
    kWritten,  // The collector sets this, and the recorder then frees the events.
  };
  enum class Subject : uint8_t { kLoss, kGradients, kStatistics, kStep };

  // The op's first result, or one of its arguments.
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
    Place statistics;  // A running variance that the same step has spoiled. Its op is 0 if none.
    double value;
    int64_t skipped_steps;
    uint64_t window;
    uint32_t thread;
    bool was_last;  // The job ended in that window or the next.
  };

  std::atomic<State> state;
  Details details;
};

// The fields of a Collective.
struct CollectiveCall {
  uint64_t sequence;  // Among the calls of all groups.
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
  std::array<CollectiveCall, 64> calls;  // The latest ones.
};

struct alignas(1 << 16) Header {
  uint64_t magic;
  uint64_t segment_size;
  int32_t pid;             // The recorded process's own id, which holds inside `pid_namespace`.
  uint64_t pid_namespace;  // As own_pid_namespace gives it.
  // The collector writes how many processes divide the machine's memory. 0 if they need not.
  std::atomic<uint32_t> sharing_processes;
  std::atomic<uint64_t> segment_count;  // Those that have been mapped so far.
  std::atomic<State> state;
  int32_t code;
  int64_t failed_at;
  uint32_t failed_thread;               // 0 if it is not known.
  std::array<char, 16> crashed_thread;  // Its name. Empty for the main thread.
  uint64_t failed_exception;            // As in PendingError.
  bool devices_checked;       // After the failure, each device was found to be idle or dead.
  std::atomic<bool> settled;  // The process has failed, and will write nothing more.
  std::atomic<uint64_t> first_window;  // These two start the EventRange of the latest events.
  std::atomic<uint64_t> first_position;
  std::atomic<int64_t> steps;
  uint64_t ops_dropped;
  FailureTexts failure_texts;
  std::array<PendingError, 8> pending_errors;
  // The last is for a step that is saved on request, and the others for values that are not finite.
  std::array<CaptureRequest, 6> alarms;
  std::atomic<uint32_t> group_count;
  std::array<ProcessGroup, 64> groups;
  std::array<Segment, kMostSegments> segments;
};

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
  kSave,         // Save; its bytes follow in pieces, or some of them, or none
  kPiece,        // bytes
  kExtremes,     // op, stream, a tensor, count, then the dimensions searched; one piece follows
  kFence,        // Fence
  kBatchedCopy,  // BatchedCopy; its bytes follow in pieces
  kCaptured,     // op, in place of kEnd: it went into a CUDA graph, and did not run
  kLive,         // count, then that many of Live. Each such record replaces the one before.
  kLarge,        // Record, of one that is larger than a segment; its body follows in parts
  kPart,         // bytes
  kLoader,       // a Loader as a line of JSON. Loaders count from 1.
  kGraph,        // id, then the next part of a Graph and what follows it. Graphs count from 1.
  kMaker,        // op, storage, operator, frame: what allocated an argument of an op that raised
  kLossReading,  // op; one piece follows, which only the recorder reads
  kLosses,       // Each a Loss and its samples. Each such record replaces the one before.
  kBackup,       // Backup; its bytes follow in pieces
};

// Then come the indices of the inputs that it writes to, as 64 bits each, and by its kind:
//   kCompiled   Inductor's text of the graph, its call sites as JSON, and each constant's name.
//   kCudaGraph  A count of GraphStorage, and then the kBegin and kEnd records of its ops, unpadded.
struct Graph {
  enum class Kind : uint32_t { kCompiled, kCudaGraph };

  Kind kind;
  uint32_t written;
};

// Says which storage an id stood for while a CUDA graph was captured. One may have had several ids.
struct GraphStorage {
  uint64_t id;
  uint64_t number;  // Its place among a launch's inputs, or past them if it is none.
};

// Records start at multiples of 8. A text is a 32-bit length and its bytes.
struct Record {
  Kind kind;
  uint32_t size;  // Of what follows, before padding.
};

constexpr size_t padded(size_t size) { return (size + 7) & ~size_t{7}; }

enum class Cut : uint32_t { kStart, kStep, kBatch, kSize, kGap };

struct Window {
  uint64_t id;
  Cut cut;  // Why the window before it ended.
  uint32_t threads;
};

struct Begin {
  uint64_t op;
  int64_t step;
  uint64_t node;  // In backward, the autograd node that runs; else the one just made, or 0.
  uint32_t operator_id;
  uint32_t frame;
  uint32_t thread;
  Settings settings;
  Phase phase;
  uint8_t default_dtype;
  bool random;
};

// The fields of a BatchTensor, with a count for each list.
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

// Storages that are alive, and that one operator made at one frame.
struct Live {
  int64_t bytes;
  uint32_t count;
  uint32_t operator_id;  // 0 if no recorded op made them.
  uint32_t frame;
  int8_t device_type;
  int8_t device_index;
};

// Runs of `run` bytes, repeated along two axes, the inner one first.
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

// A storage at one moment. While it is alive, the recorded process can tell from this whether the
// bytes have changed since.
struct Version {
  uint64_t storage;
  const void* key;  // Only ever compared, and only by the process that wrote it.
  uint64_t writes;
};

// Many storages of a device, copied as one.
struct BatchedCopy {
  uint64_t id;  // From 1.
  int64_t size;
  uint32_t stream;
};

struct Save {
  uint64_t op;
  Version version;
  StridedBytes region;
  uint32_t stream;  // Its bytes count once this stream has landed them; 0 for the host.
  SnapshotKind kind;
  bool shared;  // Something that the tap cannot see may write to this memory.
  bool weight;
  uint64_t gather = 0;  // If not 0, no pieces follow: the bytes lie in this gather.
  int64_t batched_at = 0;
};

// All of a weight's storage, from just before an op wrote to it. It has the bytes that earlier
// saves of this version left out.
struct Backup {
  Version version;
  int64_t size;
  uint32_t stream;
};

// The fields of a torchrepro::Loss, with a count of samples.
struct Loss {
  int64_t step;
  double value;
  double learning_rate;  // NaN if it is not known.
  uint32_t frame;
  uint32_t loader;
  uint32_t samples;
  bool trained;
};

struct Fence {
  int64_t word;  // The device sets it to kFence.
  uint32_t stream;
};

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
