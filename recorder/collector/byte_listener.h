#pragma once

#include <cstdint>
#include <string_view>

namespace torchrepro::collector {

// Hears of the progress of work that may move gigabytes while the user waits. The collector calls
// the listener on its only thread, for one piece of work at a time.
class ByteListener {
 public:
  ByteListener() = default;
  ByteListener(const ByteListener&) = delete;
  ByteListener& operator=(const ByteListener&) = delete;
  virtual ~ByteListener() = default;

  // `activity` is a phrase such as "writing the capture". `total` may be an estimate, or 0 if the
  // total is not known.
  virtual void moved(std::string_view activity, int64_t bytes, int64_t total) = 0;

  // Called when the work has ended, whatever its result. A call without any work does nothing.
  virtual void ended() = 0;
};

}  // namespace torchrepro::collector
