#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace torchrepro::sandbox {

// The system call at which a traced thread is stopped. Only the thread's tracer may use this class,
// which holds everything that differs between CPU architectures. A failure throws
// std::system_error.
class SystemCall {
 public:
  // Reads the thread's registers.
  explicit SystemCall(pid_t thread);

  [[nodiscard]] pid_t thread() const { return thread_; }
  [[nodiscard]] int number() const;
  [[nodiscard]] uint64_t argument(int index) const;
  // The result is valid once the call has returned.
  [[nodiscard]] int64_t result() const;

  // The next five functions change only this object. `apply` then writes the registers to the
  // thread.
  void set_number(int number);
  void set_argument(int index, uint64_t value);
  void set_result(int64_t result);
  // Makes the kernel skip the call, and gives the thread this result.
  void skip(int64_t result);
  // Makes the thread repeat the call. The registers must have been read before the call, and must
  // be applied after it.
  void repeat();

  void apply() const;

  // These functions access the memory of the traced thread.
  [[nodiscard]] std::string read(uint64_t address, size_t size) const;
  [[nodiscard]] std::string read_path(uint64_t address) const;
  void write(uint64_t address, std::string_view bytes) const;

 private:
  pid_t thread_;
  user_regs_struct registers_{};
  int number_ = 0;
};

}  // namespace torchrepro::sandbox
