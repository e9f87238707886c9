#pragma once

#include <deque>

#include "recorder/journal/device_queue.h"
#include "recorder/journal/journal.h"

namespace torchrepro::recorder {

// Cuts the journal into windows, each of which replays on its own, and decides how long the journal
// retains them. The Recording calls it under the recording's lock.
//
// The host runs ahead of the device, so a window stays until it is completed: the device has run
// all of the window's work. The latest completed window also stays while there is room, in case the
// next window fails at its very start. Window ids count from 1.
class Windows {
 public:
  Windows(Journal& journal, DeviceQueue& queue) : journal_(journal), queue_(queue) {}

  // Returns the open window, or 0 if no window is open.
  [[nodiscard]] uint64_t current() const { return open_ ? last_id_ : 0; }

  // Returns the newest window, whether it is open or closed.
  [[nodiscard]] uint64_t last() const { return last_id_; }

  // Closes the open window, if any, and queues the newest window's end-of-window fences.
  void close();

  // Excludes all windows so far from later captures.
  void forget_earlier() { journal_.header().first_window = last_id_ + 1; }

  // Treats the closed windows as completed, because a device has died and will never complete them.
  void stop_waiting();

  // Returns the latest completed window, or 0.
  [[nodiscard]] uint64_t last_completed() const;

  // Frees the windows before `window`, which must all be completed.
  void drop_before(uint64_t window);

  // Opens a new window. To make room, it frees windows up to and including `completed`, but it
  // frees the windows from `wanted` on only if room is short. Returns false if the journal is full
  // of windows that the device has yet to complete.
  bool open(journal::Cut cut, uint64_t completed, uint64_t wanted);

 private:
  struct Retained {
    uint64_t id;
    uint64_t position;
    // The words of the end-of-window fences. A window without them completes with the next window.
    std::optional<std::vector<const int64_t*>> end_fences;
  };

  Journal& journal_;
  DeviceQueue& queue_;
  std::deque<Retained> retained_;
  uint64_t last_id_ = 0;
  bool open_ = false;
};

}  // namespace torchrepro::recorder
