#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace torchrepro::sandbox {

// The system call at which a traced thread is stopped. Only the thread's tracer may use it. This
// class holds all that differs between processors. A failure throws std::system_error.
class SystemCall {
 public:
  // Reads the thread's registers.
  explicit SystemCall(pid_t thread);

  [[nodiscard]] pid_t thread() const { return thread_; }
  [[nodiscard]] int number() const;
  [[nodiscard]] uint64_t argument(int index) const;
  // Valid once the call has returned.
  [[nodiscard]] int64_t result() const;

  // These change only this object, until `apply` gives the registers to the thread.
  void set_number(int number);
  void set_argument(int index, uint64_t value);
  void set_result(int64_t result);
  // The kernel does not make the call, and the thread gets this result.
  void skip(int64_t result);
  // For registers that were read before the call and are applied after it: the thread makes the
  // call once more.
  void repeat();

  void apply() const;

  // The thread's memory.
  [[nodiscard]] std::string read(uint64_t address, size_t size) const;
  [[nodiscard]] std::string read_path(uint64_t address) const;
  void write(uint64_t address, std::string_view bytes) const;

 private:
  pid_t thread_;
  user_regs_struct registers_{};
  int number_ = 0;
};

}  // namespace torchrepro::sandbox
