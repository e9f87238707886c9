#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/trace.h"
#include "recorder/encoding/frames.h"
#include "recorder/snapshots/batch_part.h"

// The recorder inside a job's process. Every function may be called from any thread, does nothing
// while no recording runs, and throws nothing: on an error of its own it warns once and stops.
namespace torchrepro::recorder {

struct Options {
  int64_t memory = 0;  // The journal's size in bytes; 0 for the default.
  bool full = false;
  bool nan = false;
  bool resumes =
      false;  // It goes on from a failure that the job survived, and counts on its steps.
};

// Hands a journal to the collector at the other end of this socket, and starts to record.
// Unlike the rest, it throws if it cannot. Returns false if a recording runs already.
bool start(Descriptor socket, const Options& options, const Facts& facts, FrameSource frames);

// The same for the `torchrepro record` that the environment names, if it names one. After a
// failure that the job has survived, it may be called again.
void start_under_record(const Facts& facts, FrameSource frames);

// In a forked child of a recorded process, the first call or the first op begins a recording.
bool is_recording();

// Adds a fact that was not known at the start, or replaces one.
void set_fact(const std::string& key, const std::string& value);

// Ends the recording of a process that has finished with this exit code.
void finish(int exit_code);

struct Exception {
  std::string reported;
  std::string traceback;
  std::string causes;     // The message of each exception in the chain.
  uint64_t identity = 0;  // As RawStack::handled_exception gives it.
};

// Ends the recording with this failure, and never waits. That is enough for a capture.
void note_failure(const Exception& exception);

// Checks the devices after `note_failure`, and returns once the collector has read what it still
// needs from this process.
void notify_collector();

// For a job that is about to end: looks, without waiting, for a device fault that it has caught or
// not noticed. Returns whether this recording has met one.
bool check_devices();

// For a job that is about to end: judges its last losses, and ends a step that is being saved on
// request. The devices get some seconds to deliver that step, and with `waits_for_losses` those.
// Returns whether this recording has a capture of either kind.
bool flush_capture_requests(bool waits_for_losses);

// Saves the step in progress in full if that can still be done, and otherwise the next.
void capture_step();

// Whether the text holds the message of an error that a recorded op has raised lately.
bool raised_by_op(const std::string& text);

// The job asks to exit while it handles exceptions with these messages.
void note_causes(const std::string& causes, uint64_t identity);

// This thread is ending with an exception that nothing has caught, and the process goes on.
void note_thread_error(uint64_t identity);

// Brackets an optimizer's step on this thread. The key tells this optimizer, with the weights that
// it now updates, from any other. The rate is NaN if it is not known.
void begin_optimizer(uint64_t key, double learning_rate);
void end_optimizer(uint64_t key);

// Whether the job scales its loss, and so skips the steps that overflow. The recorder learns that
// from the job's ops too.
void note_loss_scaler();
bool has_loss_scaler();

// Says that the job has a memory pool or an allocator of its own for a device. It also counts while
// no recording runs.
void note_own_device_memory();

// Ends a step, unless an optimizer has ended one since the last call.
void end_step();

// While it is held, a new batch does not end the window: its gradients belong to the same step.
void hold_window(bool held);

// Brackets work on this thread that is not part of the step, such as loading data. May nest.
void pause();
void resume();

// Says that the job has been handed its next batch.
void begin_batch();

// Labels the tensors of one batch, which may be fetched long before it is used. `loader` is a
// Loader as a line of JSON.
void tag_batch(std::vector<BatchPart> parts, const std::string& loader, int64_t batch);

// Grows with each error that is recorded on this thread. It takes no lock.
uint64_t errors_on_this_thread();

// Grows with each error that an op raises, or that is being handled when an op begins.
uint64_t error_count();

// Names what `notify_collector` calls with the collector's question about the samples, and a file
// for the lines of the answer. See formats/sample_messages.h.
void serve_sample_requests_with(void (*answer)(int question, int answer));

}  // namespace torchrepro::recorder
