#pragma once

#include <mutex>

#include "recorder/encoding/call_stacks.h"
#include "recorder/encoding/collective_log.h"
#include "recorder/snapshots/batch_part.h"
#include "recorder/snapshots/cuda_graph_ops.h"
#include "recorder/triggers/loss_watch.h"
#include "recorder/triggers/pending_errors.h"
#include "recorder/triggers/step_counter.h"
#include "recorder/triggers/step_request.h"

namespace torchrepro::recorder {

// What the calling thread knows about an op before it runs.
struct OpContext {
  Phase phase = Phase::kForward;
  uint64_t node = 0;
  bool random = false;
  at::Tensor random_state;
  uint32_t thread = 0;
  int64_t ops_inside = 0;  // For a graph, so that a window of many launches still ends.
  const std::vector<SourceLine>* stack = nullptr;  // If it is not the thread's present one.
};

// One process's recording: turns ops into journal records, and cuts them into windows. The tap and
// the functions of recorder.h call it from any of the job's threads. Its lock is never held while
// an op of the job's runs, and nothing under it takes the GIL.
class Recording {
 public:
  // Told of the first device that is found dead. It is called under the lock.
  using FaultListener = void (*)(journal::Header& header, c10::Device device);

  Recording(int64_t memory, BudgetMode budget_mode, FrameSource frames, FaultListener on_fault,
            LossJudge::Listener on_alarm);

  [[nodiscard]] Journal& journal() { return journal_; }
  void define_fact(const std::string& key, const std::string& value);
  // Removes all others.
  void replace_facts(Facts facts);

  void begin_op(const HookedOp& op, Arguments arguments, const OpContext& context, OpenOp& open);
  void end_op(const HookedOp& op, const OpenOp& open, Arguments results);
  void raise_op(const HookedOp& op, const OpenOp& open, Arguments arguments,
                std::string_view message);

  // Keeps the latest events for the error that `--nan` is about to raise.
  void keep_for_nan_guard(const OpenOp& open, std::string_view message);
  // After `--nan` has waited for the devices and found all finite, only the open window is needed.
  void drop_checked_windows();
  void note_thread_error(uint64_t exception);
  bool keeps_error_named_in(const std::string& text);

  // These look for a device that has died, without waiting. The first looks only if the error may
  // be a device's, and the second returns whether this recording has met a dead one.
  void check_devices_after(std::string_view error);
  bool check_devices();

  // For a job that is about to end. The first ends a requested step, and returns the devices from
  // which that has yet to arrive, or with `losses_too` a loss. The second returns whether this
  // recording has given the collector an alarm or a step.
  std::vector<c10::Device> devices_to_wait_for(bool losses_too);
  bool flush_capture_requests();

  // Whether the value of this loss has been read for its backward pass, or cannot be now.
  bool has_read_loss(const at::Tensor& loss);
  // See LossJudge.
  void note_loss_scaler();
  bool has_loss_scaler();
  void enter_block(uint64_t place);

  void note_collective(Collective call);

  // For an op that is not recorded: what it writes must not replay as if it had not run.
  void skip_op(const HookedOp& op, Arguments arguments);

  // For memory that was written where the tap could not see. Without `batches_too`, the tensors of
  // a batch are taken to be untouched.
  void forget_contents(const std::vector<at::Tensor>& tensors, bool batches_too);

  // The same for all the memory of devices, but the batches.
  void forget_devices();

  // Whether the tensor's memory was allocated, as by `empty`, and no op has written to it since.
  bool is_blank(const at::Tensor& tensor);

  // Returns its id, or 0 if graphs have used up their share of the journal.
  uint32_t define_graph(std::span<const std::byte> body);

  // The ops that go into a CUDA graph between these two calls are added to `graph`.
  void begin_capture(std::shared_ptr<CudaGraphOps> graph);
  void end_capture(const CudaGraphOps& graph);

  // See StepCounter. The rate is NaN if it is not known.
  void begin_optimizer(StepCounter::OptimizerKey key, double learning_rate);
  void end_optimizer(StepCounter::OptimizerKey key, bool inside_backward);
  // Ends a step by hand, unless an optimizer has ended one since the last call.
  void end_step();
  // See StepRequest.
  void allow_requests(int64_t memory);
  void request_step(std::optional<int64_t> step);
  void hold_window(bool held);
  void begin_batch();
  void tag_batch(std::vector<BatchPart> parts, const std::string& loader, int64_t batch);
  uint64_t error_count();

  // If the error may mean that memory ran out, lists the largest live storages in the journal.
  void note_live_tensors_after(std::string_view error);

  // After this the journal's records no longer change. Returns the devices that were used.
  std::vector<c10::Device> freeze();

  // Begins anew, with nothing known of what the process did in between. The memory must have the
  // same size of segment as before.
  void restart(int64_t memory, BudgetMode budget_mode, bool counts_on);

  // The storage, if it is alive and nothing has written to it since that version. Unless the
  // devices are idle, host memory that one of them fills is not known to have been filled.
  c10::Storage unchanged(const journal::Version& version, bool devices_idle);

 private:
  void write_live_tensors_after(std::string_view error);
  bool keep_device_fault(PendingErrors::Place place, std::string_view error);
  void count_step();
  void note_thread_went_on();
  void log_window();
  bool has_window();
  void cut(journal::Cut reason);
  [[nodiscard]] bool is_defined(const HookedOp& op) const {
    return op.id < defined_.size() && defined_[op.id];
  }
  bool define(const HookedOp& op);
  void drop_op(const HookedOp& op, const std::vector<Use>& uses, bool had_window);
  void note_device_op(const HookedOp& op, c10::Device device, const std::vector<Use>& uses,
                      OpenOp& open);
  uint32_t define_loader(const std::string& loader);
  void note_makers(uint64_t serial, const std::vector<Use>& uses);
  void gather(uint32_t stream, std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  Journal journal_;
  DeviceQueue queue_;
  Windows windows_;
  StorageTable storages_;
  Encoder encoder_;
  Saver saver_;
  Operands operands_;
  CallStacks stacks_;
  PendingErrors pending_errors_;
  CollectiveLog collectives_;
  LossWatch losses_;
  StepCounter steps_;
  StepRequest request_;
  FaultListener on_fault_;
  Facts facts_;
  std::optional<std::string> gpu_facts_;  // From the first op on a device.
  RecordBuffer buffer_;
  std::vector<bool> defined_;
  std::unordered_map<std::string, uint32_t> loaders_;
  std::shared_ptr<CudaGraphOps> capturing_;
  uint32_t last_graph_ = 0;
  int64_t graph_bytes_ = 0;

  bool frozen_ = false;
  bool met_fault_ = false;
  int64_t device_ops_at_start_ = 0;
  uint32_t last_frame_ = 0;  // The latest that was not 0.
  uint64_t last_serial_ = 0;
  uint64_t serial_at_step_ = 0;
  uint64_t serial_at_live_list_ = 0;
  int64_t step_ = 0;
  bool optimizer_stepped_ = false;  // Since the job last ended a step by itself.
  bool window_held_ = false;
  Phase last_phase_ = Phase::kForward;

  // About the open window.
  uint64_t serial_at_cut_ = 0;
  int64_t bytes_at_cut_ = 0;
  bool awaits_batch_ = false;
};

}  // namespace torchrepro::recorder
