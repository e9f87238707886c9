#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <variant>

#include "base/file.h"

// Runs work in a forked child process, so that a crash or a hang in a kernel cannot end the
// command. Replays, the minimizer and `doctor` call it, from a process that has run no kernel
// itself. The child is killed if its parent dies.
namespace torchrepro::sandbox {

struct Crashed {
  int signal;
};
struct TimedOut {};

// Holds the file that the child wrote, positioned at its start, or the reason why there is no file.
using ChildResult = std::variant<Descriptor, Crashed, TimedOut>;

// Runs `work` in a forked child, and passes it a file in memory for its result. Forking is safe
// because only children run kernels or touch a device. With `quiet`, the child's output is
// discarded. The destructor kills a child that was not waited for.
class Child {
 public:
  Child(const std::function<void(int result_file)>& work, bool quiet);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Waits up to `timeout` seconds for the child, and rethrows an exception that `work` threw. Call
  // this function only once.
  ChildResult wait(double timeout);

 private:
  Descriptor result_file_;
  Descriptor ended_;
  int pid_ = 0;
};

// While this object lives, no wait for a child lasts beyond the deadline.
class Deadline {
 public:
  explicit Deadline(std::chrono::steady_clock::time_point time);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();
};

inline ChildResult run_in_child(const std::function<void(int result_file)>& work, double timeout,
                                bool quiet) {
  return Child(work, quiet).wait(timeout);
}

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

}  // namespace torchrepro::sandbox
