#pragma once

#include "recorder/triggers/loss_judge.h"

namespace torchrepro::recorder {

// Saves one step in full on request, and hands it to the collector while the job goes on. Other
// steps keep their budgets. The Recording calls it under its lock.
class StepRequest {
 public:
  StepRequest(Journal& journal, const Windows& windows, Saver& saver, LossJudge::Listener on_saved)
      : journal_(journal), windows_(windows), saver_(saver), on_saved_(on_saved) {}

  // The journal may grow to `memory` for that step. 0 keeps its size.
  void restart(int64_t memory, int64_t steps);

  // Without a number: the step in progress if none of its bytes have been left out, else the next.
  void request(std::optional<int64_t> step);

  // Whether a new batch belongs to the step that is being saved, and so must not end its window.
  bool takes_batch();

  // Call when a window has been closed, before any is freed, and when the next has been opened.
  void end_window(int64_t steps, uint64_t passed);
  void begin_window(journal::Cut reason);

  // Until the first backward op or step, the job counts as inference: any batch begins a step.
  void note_backward() { state_.ran_backward = true; }

  // For a job that is about to end.
  void warn_if_never_begun(bool step_has_ops) const;

  [[nodiscard]] bool is_saving() const { return state_.default_mode.has_value(); }
  [[nodiscard]] bool awaits_device() const {
    return slot().state == journal::CaptureRequest::State::kHeld;
  }
  [[nodiscard]] bool has_saved() const { return state_.saved > 0; }

  // Hands over a step that has ended, whether or not the device has passed it.
  void notify_collector();

 private:
  struct State {
    int64_t memory = 0;
    int64_t steps = 0;
    uint64_t step_began = 0;   // The first window of the step in progress.
    bool lacks_bytes = false;  // Its closed windows have left some out.
    std::optional<int64_t> wanted;
    std::optional<uint64_t> asked_in;  // The window of a request that named no step.
    bool named_step = false;           // The last request did.
    int saved = 0;
    bool ran_backward = false;

    // While a step is being saved, or has yet to be written.
    std::optional<BudgetMode> default_mode;
    int64_t usual_capacity = 0;
    uint64_t first_window = 0;
    int batches = 0;
  };

  [[nodiscard]] journal::CaptureRequest& slot() const { return journal_.header().alarms.back(); }
  void begin_saving(uint64_t first_window);
  void free_slot();

  Journal& journal_;
  const Windows& windows_;
  Saver& saver_;
  LossJudge::Listener on_saved_;
  State state_;
};

}  // namespace torchrepro::recorder
