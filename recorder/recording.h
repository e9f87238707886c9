#pragma once

#include "recorder/encoding/call_stacks.h"
#include "recorder/encoding/collective_log.h"
#include "recorder/encoding/device_blocks.h"
#include "recorder/encoding/settings_reader.h"
#include "recorder/journal/clues.h"
#include "recorder/snapshots/batch_part.h"
#include "recorder/snapshots/cuda_graph_ops.h"
#include "recorder/triggers/gradient_probe.h"
#include "recorder/triggers/graph_marks.h"
#include "recorder/triggers/learning_watch.h"
#include "recorder/triggers/loss_watch.h"
#include "recorder/triggers/memory_survey.h"
#include "recorder/triggers/pending_errors.h"
#include "recorder/triggers/step_counter.h"
#include "recorder/triggers/step_marks.h"
#include "recorder/triggers/step_pace.h"
#include "recorder/triggers/step_request.h"
#include "recorder/triggers/stream_marks.h"

namespace torchrepro::recorder {

// What the calling thread knows about an op before it runs.
struct OpContext {
  Phase phase = Phase::kForward;
  uint64_t node = 0;
  bool random = false;
  at::Tensor random_state;
  uint32_t thread = 0;
  // The number of ops in a launched graph, so that a window of many launches still ends.
  int64_t ops_inside = 0;
  // The op's call stack, if it is not the thread's present stack.
  const std::vector<SourceLine>* stack = nullptr;
};

// One process's recording: turns ops into journal records, and cuts the records into windows. The
// dispatcher hook and the functions of recorder.h call it from any of the job's threads. Its lock
// is never held while an op of the job runs, and nothing under the lock takes the GIL.
class Recording {
 public:
  // Called under the lock for the first device that is found dead.
  using FaultListener = void (*)(Recording& recording, c10::Device device);

  Recording(int64_t memory, BudgetMode budget_mode, FrameSource frames, FaultListener on_fault,
            LossJudge::Listener on_request);

  [[nodiscard]] Journal& journal() { return journal_; }
  void define_fact(const std::string& key, const std::string& value);
  // Defines these facts, and removes all other facts.
  void replace_facts(Facts facts);

  // Record an op. If `begin_op` sets `open.serial`, call `end_op` or `raise_op` after the op has
  // run.
  void begin_op(const HookedOp& op, Arguments arguments, const OpContext& context, OpenOp& open);
  void end_op(const HookedOp& op, const OpenOp& open, Arguments results);
  void raise_op(const HookedOp& op, const OpenOp& open, Arguments arguments,
                std::string_view message);

  // Records a view op that has returned, at far less cost than the functions above. Returns false,
  // and records nothing, if the op needs those functions.
  bool record_view(const HookedOp& op, Arguments arguments, const at::Tensor& result,
                   const OpContext& context);

  // Retains the latest events for the error that the NaN guard is about to raise.
  void add_nan_guard_error(const OpenOp& open, std::string_view message);
  // Frees the earlier windows, after `--nan` has waited for the devices and found all values
  // finite.
  void drop_checked_windows();
  void note_thread_error(uint64_t exception);
  bool has_pending_error_named_in(const std::string& text);

  // Looks for a dead device, without waiting, if this error may be a device error.
  void check_devices_after(std::string_view error);
  // Looks for a dead device, without waiting. Returns whether this recording has met one.
  bool check_devices();

  // Ends a requested step, because the job is about to end. Returns the devices in use if a copy
  // has yet to complete: a copy of the requested step or, with `losses_too`, of a loss.
  std::vector<c10::Device> devices_to_wait_for(bool losses_too);
  // Decides the held capture requests, because the job is about to end. Returns whether this
  // recording has made any capture request.
  bool flush_capture_requests();

  // Returns true if this loss has been read for its backward pass, or if it cannot be read because
  // a CUDA graph is being captured.
  bool has_read_loss(const at::Tensor& loss);
  // These functions check a step before its update: see recorder/interception/gradient_check.h.
  // `start_check` returns nothing if no check is due.
  std::optional<GradientProbe> start_check(std::span<const at::Tensor> gradients);
  // `health` is what the wait for each of the probe's streams has found. Returns the index of a
  // gradient that is not finite, unless a loss already explains the value.
  std::optional<size_t> finish_check(const GradientProbe& probe,
                                     std::span<const device::Health> health);
  // `open` is an op that has the bad gradient as its first argument.
  void note_bad_gradient(const OpenOp& open, bool reaches_weights);

  // Returns whether the job should pause for a capture request. Any thread may ask at any time.
  [[nodiscard]] bool is_pause_due() const { return judge_.is_pause_due(); }
  // Names that request in the journal's header, and returns the devices in use. Returns nothing if
  // the job cannot pause now, or need not any more.
  std::optional<std::vector<c10::Device>> begin_pause();

  // See LossJudge.
  void note_loss_scaler();
  bool has_loss_scaler();
  void enter_block(uint64_t call_site);

  void note_collective(Collective call);

  // Invalidates what an unrecorded op writes, so that a replay does not use the old bytes.
  void skip_op(const HookedOp& op, Arguments arguments);

  // Invalidates tensors that were written where the dispatcher hook could not see. Without
  // `batches_too`, the tensors of a batch are assumed to be untouched.
  void forget_contents(const std::vector<at::Tensor>& tensors, bool batches_too);

  // Invalidates every device storage except DataLoader batches.
  void forget_devices();

  // Returns whether the tensor was allocated, as by `empty`, and no op has written to it since.
  bool is_blank(const at::Tensor& tensor);

  // Defines a graph, and returns its id, or 0 if graphs have used up their share of the journal.
  uint32_t define_graph(std::span<const std::byte> body);

  // The ops that go into a CUDA graph between these two calls are added to `graph`.
  void begin_cuda_graph(std::shared_ptr<CudaGraphOps> graph);
  void end_cuda_graph(CudaGraphOps& graph);

  // Notes that the calling thread is freeing the storage with this index in the graph.
  void note_freed_in_graph(CudaGraphOps& graph, size_t storage);
  // Records, and warns, if the graph that `open` launches uses memory that has been freed. Also
  // takes the handles with which the inputs of the graph's marked ops can be read after a fault.
  void check_graph_memory(const CudaGraphOps& graph, const OpenOp& open);

  // Put marks around a call of a custom autograd function on this device. Call `end_function` only
  // if the result of `begin_function` has a scope.
  StreamMarks::OpenFunction begin_function(std::string_view name, bool is_backward,
                                           c10::Device device,
                                           StreamMarks::FunctionArguments arguments);
  void end_function(const StreamMarks::OpenFunction& open);

  // See StepCounter. The learning rate is NaN if it is not known. Returns StepMarks::finished.
  int64_t begin_optimizer(StepCounter::OptimizerKey key, double learning_rate);
  void end_optimizer(StepCounter::OptimizerKey key, bool inside_backward);
  // Ends a step at the job's request, unless an optimizer has ended a step since the last call.
  void end_step();
  // See StepRequest.
  void allow_requests(int64_t memory);
  void request_step(std::optional<int64_t> step);
  // See the functions of the same names in recorder.h.
  void end_scaled_step();
  void note_restored_steps(int64_t finished);
  void hold_window(bool held);
  void begin_batch();
  void tag_batch(std::vector<BatchPart> parts, const std::string& loader, int64_t batch);
  uint64_t error_count();

  // If the error may mean that memory ran out, lists the largest live storages in the journal.
  void note_live_tensors_after(std::string_view error);

  // These functions gather clues: see recorder/interception/autograd_clues.h for their callers.
  void begin_backward_call();
  // Returns the oldest node that has run an op since that call, or UINT64_MAX.
  uint64_t oldest_node_run();
  void note_autograd_error(journal::AutogradClue clue, const c10::StorageImpl* storage);
  void note_reducer_error(const ReducerError& error,
                          std::span<const c10::StorageImpl* const> storages);
  // Returns the indices of the results from earlier iterations, one for each call stack.
  std::vector<size_t> choose_old_results(std::span<const c10::StorageImpl* const> results);
  void note_kept_graphs(const std::vector<KeptGraph>& graphs);
  void note_frozen_weight();

  // See LearningWatch.
  void note_learning();
  bool is_step_idle();
  bool is_last_idle_step();
  bool has_written_in_idle_steps(std::span<const c10::StorageImpl* const> storages);
  void stop_learning_watch();
  void add_idle_step(std::span<const LearningWatch::Weight> weights);

  // Stops all changes to the journal's records. Returns the devices that were used.
  std::vector<c10::Device> freeze();

  // Starts over, knowing nothing of what the process did in between. `memory` must give the same
  // segment size as before. With `resumes`, the step count continues.
  void restart(int64_t memory, BudgetMode budget_mode, bool resumes);

  // Returns the storage if it is alive and nothing has written to it since this version. Host
  // memory that a device fills asynchronously is returned only if `devices_idle`.
  c10::Storage unchanged(const journal::Version& version, bool devices_idle);

  // These functions answer the collector's requests about the devices.
  std::vector<c10::Stream> streams();
  DeviceBlocks::Listing device_blocks();
  // Returns the ids of the storages that were alive when a device was found dead, or when the
  // recording of a dead device was frozen. Otherwise returns the ids of those that are alive now.
  std::vector<uint64_t> storages_alive_at_fault(bool is_device_dead);

  // Returns whether a thread that is aborting the process can use the recording. The thread may
  // hold the recording's lock itself, and then gives the lock up if a dead device explains the
  // abort.
  bool make_usable_in_abort();

 private:
  [[nodiscard]] std::vector<uint64_t> living_storages() const;
  void write_live_tensors_after(std::string_view error);
  bool find_device_fault(PendingErrors::CallSite site, std::string_view error);
  void begin_iteration();
  void write_memory_clues();
  void note_batch_size(uint32_t loader, int64_t batch, const std::vector<BatchPart>& parts);
  void count_step();
  void note_thread_continued();
  void log_window();
  bool has_window();
  void cut(journal::Cut reason);
  [[nodiscard]] bool is_defined(const HookedOp& op) const {
    return op.id < defined_.size() && defined_[op.id];
  }
  bool define(const HookedOp& op);
  bool write_start(const HookedOp& op, Arguments arguments, const OpContext& context,
                   HeldLock& lock, uint32_t& frame);
  void drop_op(const HookedOp& op, const std::vector<Use>& uses, bool had_window);
  void note_device_op(const HookedOp& op, c10::Device device, const std::vector<Use>& uses,
                      OpenOp& open);
  void mark_op_in_graph(const HookedOp& op, Arguments arguments, c10::Device device, OpenOp& open);
  uint32_t define_loader(const std::string& loader);
  void note_makers(uint64_t serial, const std::vector<Use>& uses);
  void start_batched_copy(uint32_t stream, HeldLock& lock);

  // The lock guards all other members. Each part is built from parts that are declared before it.
  RecordingLock mutex_;
  Journal journal_;
  DeviceQueue queue_;
  Windows windows_;
  StorageTable storages_;
  DeviceBlocks blocks_;
  Encoder encoder_;
  Saver saver_;
  Operands operands_;
  CallStacks stacks_;
  PendingErrors pending_errors_;
  CollectiveLog collectives_;
  LossJudge judge_;
  LossWatch losses_;
  StepCounter steps_;
  StepMarks marks_;
  StreamMarks stream_marks_;
  StepPace pace_;
  StepRequest request_;
  RecordBuffer buffer_;
  FaultListener on_fault_;
  LossJudge::Listener on_request_;

  // Clues.
  journal::Clues clues_;
  BatchSizes batch_sizes_;
  LearningWatch learning_;
  std::optional<Place> frozen_at_;  // The last call stack that froze a weight.
  uint64_t oldest_node_run_ = UINT64_MAX;
  MemorySurvey memory_survey_;
  uint32_t next_survey_ = 16;  // The iteration at which the memory is next surveyed.

  // What has been defined in the journal.
  Facts facts_;
  std::optional<std::string> gpu_facts_;  // Set at the first op on a device.
  std::vector<bool> defined_;             // Indexed by operator id.
  std::unordered_map<std::string, uint32_t> loaders_;
  uint32_t last_graph_ = 0;
  int64_t graph_bytes_ = 0;

  // Failures.
  bool frozen_ = false;
  bool met_fault_ = false;
  bool has_warned_of_graph_ = false;
  std::vector<uint64_t> alive_at_fault_;
  uint64_t serial_at_live_list_ = 0;  // `last_serial_` when the live tensors were last listed.
  int64_t device_ops_at_start_ = 0;

  // Ops and steps.
  std::shared_ptr<CudaGraphOps> open_cuda_graph_;  // The CUDA graph that is being captured, if any.
  std::optional<GraphMarks> graph_marks_;          // The marks of the graph that was captured last.
  uint32_t last_frame_ = 0;                        // The latest frame that was not 0.
  uint64_t last_serial_ = 0;
  SettingsReader settings_;
  uint64_t serial_at_step_ = 0;
  int64_t step_ = 0;
  bool optimizer_stepped_ = false;  // An optimizer has run since the last call of `end_step`.
  bool scaler_stepped_ = false;  // An optimizer has run since the last call of `end_scaled_step`.
  bool window_held_ = false;
  bool has_unchecked_gradients_ = false;  // A backward pass has run since the last check.
  int slow_checks_ =
      0;  // How often a device has not finished its work within a check's time limit.
  Phase last_phase_ = Phase::kForward;

  // The open window.
  uint64_t serial_at_cut_ = 0;
  int64_t bytes_at_cut_ = 0;
  bool awaits_batch_ = false;
  std::optional<uint32_t> last_stream_;  // The stream of the window's latest op on a device.
};

}  // namespace torchrepro::recorder
