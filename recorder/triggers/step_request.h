#pragma once

#include "recorder/triggers/loss_judge.h"

namespace torchrepro::recorder {

// Saves one step in full when the user requests it, and asks the collector for a capture while the
// job goes on. Other steps keep their budgets. The Recording calls it under the recording's lock.
class StepRequest {
 public:
  StepRequest(Journal& journal, const Windows& windows, Saver& saver,
              LossJudge::Listener wake_collector)
      : journal_(journal), windows_(windows), saver_(saver), wake_collector_(wake_collector) {}

  // Forgets earlier requests. The journal may grow to `memory` bytes for a requested step, and
  // keeps its size if `memory` is 0.
  void restart(int64_t memory, int64_t steps);

  // Requests a step by its number. Without a number, it requests the step in progress if none of
  // that step's bytes have been left out, and otherwise the next step.
  void request(std::optional<int64_t> step);

  // Returns whether a new batch belongs to the step that is being saved, and so must not end the
  // window.
  bool takes_batch();

  // Notes that the window ends before its step does.
  void note_cut_in_step() { state_.is_cut_short = is_saving(); }

  // Call this after a window has been closed and before any window is freed.
  void end_window(int64_t steps, uint64_t completed);
  // Call this after the next window has been opened.
  void begin_window(journal::Cut reason);

  // Notes a backward op. Until the first backward op or step, the job counts as inference, in which
  // any batch begins a step.
  void note_backward() { state_.ran_backward = true; }

  // Warns if the last request has saved nothing. Call it when the job is about to end.
  void warn_if_never_begun(bool step_has_ops) const;

  [[nodiscard]] bool is_saving() const { return state_.default_mode.has_value(); }
  [[nodiscard]] bool awaits_device() const {
    return slot().state == journal::CaptureRequest::State::kHeld;
  }
  [[nodiscard]] bool has_saved() const { return state_.saved > 0; }

  // Raises the capture request of a step that has ended, even if the device has not completed it.
  void notify_collector();

 private:
  struct State {
    int64_t memory = 0;
    int64_t steps = 0;
    // The tensor bytes that the closed windows of the step in progress have read, and the same for
    // the whole previous step.
    int64_t bytes_of_step = 0;
    int64_t bytes_of_last_step = 0;
    uint64_t step_began = 0;  // The first window of the step in progress.
    bool is_cut_short = false;
    bool lacks_bytes = false;  // The step's closed windows have left out some bytes.
    std::optional<int64_t> wanted;
    std::optional<uint64_t> asked_in;  // The window of a request that named no step.
    bool named_step = false;           // The last request named a step.
    int saved = 0;
    bool ran_backward = false;

    // The step that is being saved, or whose capture has yet to be written.
    std::optional<BudgetMode> default_mode;
    int64_t usual_capacity = 0;
    uint64_t first_window = 0;
    int batches = 0;
  };

  [[nodiscard]] journal::CaptureRequest& slot() const {
    return journal_.header().capture_requests[journal::Header::kStepRequest];
  }
  void begin_saving(uint64_t first_window);
  void free_slot();

  Journal& journal_;
  const Windows& windows_;
  Saver& saver_;
  LossJudge::Listener wake_collector_;
  State state_;
};

}  // namespace torchrepro::recorder
