#pragma once

#include "recorder/encoding/hooked_op.h"
#include "recorder/journal/windows.h"
#include "recorder/snapshots/saver.h"

namespace torchrepro::recorder {

// What the recording carries from an op's start to its end. It lives on the op's thread.
struct OpenOp {
  uint64_t serial = 0;  // 0 if the op is not being recorded.
  uint32_t frame = 0;
  uint32_t thread = 0;
  uint64_t last_error = 0;  // PendingErrors::last_id when the op began.
  bool on_device = false;
  uint32_t stream = 0;
  uint32_t marked_stream = 0;  // The stream that gets a mark when the op ends, or 0.
  bool in_cuda_graph = false;  // The op goes into a CUDA graph, and does not run.
  // The op was added to a CudaGraphOps. Views and allocations are added too.
  bool added_to_graph = false;
  bool marked_in_graph = false;  // See GraphMarks::open.
  bool non_blocking = false;
  bool unrepeatable = false;  // A replay may not be able to repeat the op.
  bool random = false;
  bool reads_inexact = false;    // A CPU replay's inputs may differ from the job's.
  bool host_has_source = false;  // The op uploads a batch's integers, which were saved on the host.
  bool in_backward = false;
  bool in_optimizer = false;
  bool edits_weight = false;   // The op writes to a trained weight, outside an optimizer.
  bool writes_weight = false;  // The op writes to a trainable weight.
  bool builds_graph = false;   // Autograd keeps a node for the op.
  uint64_t node = 0;           // That node.
  std::unique_ptr<BatchTensor> batch_tag;  // The tag of a batch's tensor that the op copies whole.
  c10::SmallVector<const c10::StorageImpl*, 4> written;
  std::optional<journal::Save> item;  // A save whose bytes the op will return.

  // What the LossWatch has found in the arguments, and acts on once it has the results.
  std::optional<Use> statistics;  // A running variance to read.
  LossRange losses;               // The losses that the arguments were computed from.
  bool replaces_loss = false;
  bool scales_loss = false;
  bool averages_nothing = false;  // The op is a loss function, and its input is empty.
};

// The samples of one batch.
struct BatchSamples {
  int64_t batch = 0;
  uint32_t loader = 0;
  std::vector<int64_t> samples;
};

// Tracks which bytes a replay of the open window can rebuild, and saves the other bytes when an op
// reads them. The Recording calls it before and after each op, under the recording's lock.
class Operands {
 public:
  Operands(Journal& journal, const Windows& windows, StorageTable& storages, Encoder& encoder,
           Saver& saver)
      : journal_(journal),
        windows_(windows),
        storages_(storages),
        encoder_(encoder),
        saver_(saver) {}

  // Call these two functions in this order, before the op runs.
  void save_reads(const HookedOp& op, const std::vector<Use>& arguments, OpenOp& open);
  void note_writes(const HookedOp& op, const std::vector<Use>& arguments, OpenOp& open);

  // Takes the place of those functions for a view op, which reads no bytes.
  void note_view_of(const HookedOp& op, const Use& use, uint64_t serial) {
    if (use.tracked->from_loader) [[unlikely]]
      note_view_of_batch(op, use, serial);
  }

  // Completes OpenOp::item from the op's result. Call it before the op's end is recorded.
  void save_item(const OpenOp& open, Arguments results);

  // Notes what the op has computed. Storages with an id above `last_old_id` were created by the op.
  void note_results(const HookedOp& op, const OpenOp& open, const std::vector<Use>& results,
                    uint64_t last_old_id);

  // Saves the inputs of an op that has raised. The inputs are still alive, but may be freed before
  // the exception ends the job.
  void save_after_error(const HookedOp& op, const OpenOp& open, const std::vector<Use>& arguments);

  // Invalidates the storages that an op writes to, so that a replay does not use their old bytes.
  // Call it for an op that is not recorded or that goes into a CUDA graph.
  void forget_written(const HookedOp& op, const std::vector<Use>& arguments,
                      bool by_unrecorded_graph);

  // Returns the last batch that an op has computed with since `forget_batch`, or null.
  [[nodiscard]] const std::shared_ptr<const BatchSamples>& last_batch() const { return batch_; }
  void forget_batch() { batch_ = nullptr; }

 private:
  void write_batch_tag(uint64_t serial, const Tracked& tracked, const BatchTensor& tensor);
  void update_batch_tags(const HookedOp& op, const Use& use, uint64_t serial);
  void note_view_of_batch(const HookedOp& op, const Use& use, uint64_t serial);
  void enter_window(uint64_t serial, Tracked& tracked);
  void save_input(const HookedOp& op, const Use& use, OpenOp& open);
  void save_checked_operand(uint64_t serial, const Use& use);

  Journal& journal_;
  const Windows& windows_;
  StorageTable& storages_;
  Encoder& encoder_;
  Saver& saver_;
  RecordBuffer buffer_;
  std::shared_ptr<const BatchSamples> batch_;
};

inline Access access_of(const HookedOp& op, const Use& use) {
  return op.parameters[use.slot].access;
}

// Returns the tensor's view, with the storage number left as 0.
View view_of(const c10::TensorImpl& tensor);

}  // namespace torchrepro::recorder
