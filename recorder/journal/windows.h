#pragma once

#include <deque>

#include "recorder/journal/device_queue.h"
#include "recorder/journal/journal.h"

namespace torchrepro::recorder {

// Cuts the journal into windows, each of which replays on its own, and decides how long they stay.
//
// The host runs ahead of the device, so a window stays until the device has finished ("passed") it.
// The last finished one stays too, while there is room, in case the next fails at its very start.
// Called under the recording's lock.
class Windows {
 public:
  Windows(Journal& journal, DeviceQueue& queue) : journal_(journal), queue_(queue) {}

  // The open window, or 0 while there is none.
  [[nodiscard]] uint64_t current() const { return open_ ? last_id_ : 0; }

  // The same, or the one that was closed last.
  [[nodiscard]] uint64_t last() const { return last_id_; }

  void close();

  // Keeps all windows so far out of any capture.
  void forget_earlier() { journal_.header().first_window = last_id_ + 1; }

  // Takes the closed windows to be passed, since a device has died and never will pass them.
  void stop_waiting();

  // The latest window that the device has passed, or 0.
  [[nodiscard]] uint64_t last_passed() const;

  // Frees the windows before this one, which must have been passed or be the open one.
  void drop_before(uint64_t window);

  // Frees windows up to `passed`, but while there is room none from `wanted` on. Fails if the
  // journal is full of windows that the device has yet to pass.
  bool open(journal::Cut cut, uint64_t passed, uint64_t wanted);

 private:
  struct Kept {
    uint64_t id;
    uint64_t position;
    // The marks that end it. Without them, it ends with the window after it.
    std::optional<std::vector<const int64_t*>> seal;
  };

  Journal& journal_;
  DeviceQueue& queue_;
  std::deque<Kept> kept_;
  uint64_t last_id_ = 0;
  bool open_ = false;
};

}  // namespace torchrepro::recorder
