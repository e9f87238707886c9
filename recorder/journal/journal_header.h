#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

// The header at the start of a journal: the state that the recorded process shares with the
// collector, apart from the records. The collector may read the header at any time, and after the
// process has died. See journal_layout.h.
namespace torchrepro::journal {

constexpr uint64_t kMagic = 0x0d'4c'4e'52'4a'50'52'54;  // The top byte is the layout's version.
constexpr size_t kMostSegments = 1 << 16;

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
  bool continued;       // The thread has since ended a step, or called an op from the same frame.
  std::array<char, 1024> message;
};

// Asks the collector to write a capture of some events while the job goes on. The reason is a
// non-finite event (a NaN or an inf was noticed), a step that the user requested, or a job that
// cannot learn.
struct CaptureRequest {
  enum class State : uint32_t {
    kFree,
    kHeld,     // The events are retained, but the recorder has not asked for the capture yet.
    kRaised,   // The collector must write the capture.
    kWritten,  // The collector has written the capture, so the recorder may free the events.
  };
  enum class Subject : uint8_t { kLoss, kGradients, kStatistics, kStep, kNoLearning };

  // Names a tensor: an op's first result, or one of the op's arguments.
  struct TensorRef {
    static constexpr uint32_t kResult = UINT32_MAX;

    uint64_t op = 0;
    uint32_t argument = kResult;
  };

  struct Details {
    EventRange events;
    int64_t at;  // Nanoseconds since 1970.
    Subject subject;
    TensorRef tensor;
    TensorRef statistics;  // A running variance that the same step corrupted. Its op is 0 if none.
    double value;
    int64_t skipped_steps;
    uint64_t window;
    uint32_t thread;
    bool is_in_training;  // The value is a trained loss or a gradient.
    bool was_last;        // The job ended in `window` or in the next window.
    bool is_cut_short;    // The requested step goes on after `window`.

    [[nodiscard]] bool is_non_finite_event() const { return subject < Subject::kStep; }
  };

  std::atomic<State> state;
  Details details;
};

// How far the job has come in saving a step on request.
struct StepSaving {
  std::atomic<bool> is_under_way;
  std::atomic<int64_t> saved_bytes;
  std::atomic<int64_t> expected_bytes;  // An estimate, which starts as what the last step read.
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
  uint8_t dims;  // How many of the sizes are used.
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
struct Header {
  uint64_t magic;
  uint64_t segment_size;
  int32_t pid;             // The recorded process's id inside `pid_namespace`.
  uint64_t pid_namespace;  // See own_pid_namespace.
  // The number of processes that divide the machine's memory, or 0 if they need not divide it.
  std::atomic<uint32_t> sharing_processes;
  std::atomic<uint64_t> segment_count;  // The number of segments that have been mapped so far.

  // How the process ended.
  std::atomic<State> state;
  int32_t code;  // While the state is kRunning, the exit code that the job has asked for, or 0.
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
  // An optimizer has run an op since the recording was frozen, so the journal lacks its writes.
  std::atomic<bool> has_unrecorded_update;
  FailureTexts failure_texts;
  std::array<char, 1 << 17> clues;       // JSON, which ends with a zero byte. See clues.h.
  std::atomic<uint32_t> backward_frame;  // The frame that began the latest backward pass.
  std::array<PendingError, 8> pending_errors;
  // The entries for non-finite events come first.
  static constexpr size_t kLearningRequest = 5;
  static constexpr size_t kStepRequest = 6;
  std::array<CaptureRequest, kStepRequest + 1> capture_requests;
  StepSaving step_saving;
  // While the process pauses: the index of the request that it pauses for, and a step's length.
  uint32_t paused_request;
  int64_t step_nanoseconds;

  // The collectives of each process group. See CollectiveLog.
  std::atomic<uint32_t> group_count;
  std::array<ProcessGroup, 64> groups;

  std::array<Segment, kMostSegments> segments;

  // The word that the marks inside CUDA graphs write to. See recorder/triggers/graph_marks.h. The
  // word has a page of its own, because the page is pinned.
  struct alignas(4096) {
    uint32_t word;
  } graph_mark;
};

// The segments begin at this offset in the journal's file. It is a multiple of the largest page
// size, 64 KiB, so that each segment can be mapped separately.
constexpr size_t kHeaderBytes = (sizeof(Header) + 0xffff) & ~size_t{0xffff};

}  // namespace torchrepro::journal
