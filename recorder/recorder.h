#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/trace.h"
#include "recorder/encoding/frames.h"
#include "recorder/snapshots/batch_part.h"

// The recorder's interface inside a job's process, for the Python extension and the C++ API. Unless
// its comment says otherwise, a function may be called from any thread, does nothing while no
// recording runs, and throws nothing. On an error of its own, the recorder warns once and stops.
namespace torchrepro::recorder {

struct Options {
  int64_t memory = 0;           // The journal's size in bytes, or 0 for the default.
  bool full = false;            // `--full`: save every input.
  bool nan = false;             // `--nan`: run the NaN guard.
  bool resumes = false;         // Continue the step count of the previous recording.
  std::string rescue = "auto";  // The value of `--rescue`, for a block's own collector.
};

// Sends a journal to the collector at the other end of this socket, and starts to record. Throws if
// it cannot. Returns false if a recording runs already.
bool start(Descriptor socket, const Options& options, const Facts& facts, FrameSource frames);

// Starts to record for the `torchrepro record` that the environment names, if it names one. It may
// be called again after a failure that the job has survived.
void start_under_record(const Facts& facts, FrameSource frames);

// Returns whether a recording runs. In a forked child of a recorded process, the first call or the
// first op begins a recording.
bool is_recording();

// Adds a fact that was not known at the start, or replaces a fact.
void set_fact(const std::string& key, const std::string& value);

// Ends the recording of a process that has finished with this exit code.
void finish(int exit_code);

struct Exception {
  std::string reported;
  std::string traceback;
  std::string causes;     // The message of each exception in the chain.
  uint64_t identity = 0;  // See RawStack::handled_exception.
};

// Ends the recording with this failure, without waiting. The journal then suffices for a capture.
void note_failure(const Exception& exception);

// Checks the devices after `note_failure`, and serves the collector's reads after the failure.
// Returns once the collector needs nothing more from this process. The caller must not hold the
// GIL.
void notify_collector();

// Call this when the job asks to exit with this code, while its tensors are still alive. If a
// device has died, or if the job fails while it `handles_error`, the function waits until the
// collector has read what it needs. The caller must not hold the GIL.
void prepare_to_exit(int exit_code, bool handles_error);

// Call this when the process is about to end without an uncaught exception. It waits until the
// collector has read what it needs. The caller must not hold the GIL.
void finish_serving();

// Looks, without waiting, for a device fault that the job has caught or has not noticed. Call it
// when the job is about to end. Returns whether this recording has met a dead device.
bool check_devices();

// Judges the last losses, and ends a requested step. Call it when the job is about to end. Waits up
// to 10 s for each device to copy the requested step and, if `waits_for_losses`, the pending
// losses. Returns whether this recording has made any capture request.
bool flush_capture_requests(bool waits_for_losses);

// Saves the step in progress in full if that is still possible, and otherwise the next step.
void capture_step();

// Returns whether the text contains the message of an error that a recorded op has raised lately.
bool raised_by_op(const std::string& text);

// Notes the messages of the exceptions that the job is handling as it asks to exit.
void note_causes(const std::string& causes, uint64_t identity);

// Notes that the calling thread is ending with an uncaught exception, while the process goes on.
void note_thread_error(uint64_t identity);

// Call these around an optimizer's step, on the optimizer's thread. The key identifies the
// optimizer together with the weights that it updates. The learning rate is NaN if it is not known.
// Returns how many steps had finished before, as a rescue counts them.
int64_t begin_optimizer(uint64_t key, double learning_rate);
void end_optimizer(uint64_t key);

// Call this after a GradScaler's update. If no optimizer has run since the last call, the scaler
// has skipped a step, which a rescue counts as finished.
void end_scaled_step();

// Makes a rescue count its steps from this number, because the job has restored an earlier rescue.
void note_restored_steps(int64_t finished);

// Set and get whether the job scales its loss, and so skips the steps that overflow. The recorder
// also learns that from the job's ops.
void note_loss_scaler();
bool has_loss_scaler();

// Notes that the job has a memory pool or a custom allocator for a device. This takes effect even
// while no recording runs.
void note_own_device_memory();

// Ends a step, unless an optimizer has ended one since the last call.
void end_step();

// While the window is held, a new batch does not end it, because the batch's gradients belong to
// the same step.
void hold_window(bool held);

// Call these around work on this thread that is not part of the step, such as loading data. Pairs
// of calls may nest.
void pause();
void resume();

// Notes that the job has received its next batch.
void begin_batch();

// Tags the tensors of one batch with their samples. The batch may be fetched long before it is
// used. `loader` is a Loader as a line of JSON.
void tag_batch(std::vector<BatchPart> parts, const std::string& loader, int64_t batch);

// Returns a count that grows with each error that is recorded on this thread. It takes no lock.
uint64_t errors_on_this_thread();

// Returns a count that grows with each error that an op raises, or that is being handled when an op
// begins.
uint64_t error_count();

}  // namespace torchrepro::recorder
