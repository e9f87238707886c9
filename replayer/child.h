#pragma once

#include <functional>
#include <string>
#include <variant>

#include "formats/file.h"

namespace torchrepro::replayer {

struct Crashed {
  int signal;
};
struct TimedOut {};

// A file with what the child wrote, positioned at its start; or why there is none.
using ChildResult = std::variant<Descriptor, Crashed, TimedOut>;

// Runs `work` in a forked child, and hands it a file in memory for its answer. An exception in the
// child is thrown again here. Forking is safe since only children run kernels or touch a device.
ChildResult run_in_child(const std::function<void(int answer)>& work, double timeout, bool quiet);

std::string read_answer(const Descriptor& answer);

void* map_shared(size_t size);
void unmap_shared(void* memory, size_t size);

// A value that a child writes and its parent can read, even if the child crashes.
template <typename Value>
class Shared {
 public:
  Shared() : value_(new (map_shared(sizeof(Value))) Value()) {}
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { unmap_shared(value_, sizeof(Value)); }

  Value& operator*() const { return *value_; }
  Value* operator->() const { return value_; }

 private:
  Value* value_;
};

}  // namespace torchrepro::replayer
