#include "base/sandbox/system_call.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include <array>
#include <climits>
#include <system_error>
#include <utility>

#include "base/file.h"

namespace torchrepro::sandbox {
namespace {

#if defined(__x86_64__)

constexpr int kCallInstructionBytes = 2;

auto& argument_register(auto& registers, int index) {
  return *std::array{&registers.rdi, &registers.rsi, &registers.rdx,
                     &registers.r10, &registers.r8,  &registers.r9}
              .at(index);
}
auto& result_register(auto& registers) { return registers.rax; }
auto& number_register(auto& registers) { return registers.orig_rax; }
auto& program_counter(auto& registers) { return registers.rip; }
// Returns the register from which the system call instruction takes the call's number.
auto& request_register(auto& registers) { return registers.rax; }
void apply_number(pid_t /*thread*/, int /*number*/) {}

#elif defined(__aarch64__)

constexpr int kCallInstructionBytes = 4;

auto& argument_register(auto& registers, int index) { return registers.regs[index]; }
auto& result_register(auto& registers) { return registers.regs[0]; }
auto& number_register(auto& registers) { return registers.regs[8]; }
auto& program_counter(auto& registers) { return registers.pc; }
auto& request_register(auto& registers) { return registers.regs[8]; }
// The kernel keeps the number of the call in progress outside the general registers.
void apply_number(pid_t thread, int number) {
  iovec value{&number, sizeof number};
  checked(::ptrace(PTRACE_SETREGSET, thread, NT_ARM_SYSTEM_CALL, &value), "cannot change a call");
}

#else
#error "torchrepro knows the registers of x86-64 and AArch64 only"
#endif

iovec remote_bytes(uint64_t address, size_t size) {
  return {reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
}

void require_whole_transfer(ssize_t transferred, size_t size) {
  if (std::cmp_not_equal(transferred, size))
    throw std::system_error(EFAULT, std::generic_category(), "cannot reach the job's memory");
}

}  // namespace

SystemCall::SystemCall(pid_t thread) : thread_(thread) {
  iovec all{&registers_, sizeof registers_};
  checked(::ptrace(PTRACE_GETREGSET, thread_, NT_PRSTATUS, &all), "cannot read registers");
  number_ = static_cast<int>(number_register(registers_));
}

int SystemCall::number() const { return number_; }
uint64_t SystemCall::argument(int index) const { return argument_register(registers_, index); }
int64_t SystemCall::result() const { return static_cast<int64_t>(result_register(registers_)); }

void SystemCall::set_number(int number) {
  number_ = number;
#if defined(__x86_64__)
  number_register(registers_) = number;
#endif
}

void SystemCall::set_argument(int index, uint64_t value) {
  argument_register(registers_, index) = value;
}

void SystemCall::set_result(int64_t result) { result_register(registers_) = result; }

void SystemCall::skip(int64_t result) {
  set_number(-1);
  set_result(result);
}

void SystemCall::repeat() {
  request_register(registers_) = number_;
  program_counter(registers_) -= kCallInstructionBytes;
}

void SystemCall::apply() const {
  user_regs_struct registers = registers_;
  iovec all{&registers, sizeof registers};
  checked(::ptrace(PTRACE_SETREGSET, thread_, NT_PRSTATUS, &all), "cannot change registers");
  apply_number(thread_, number_);
}

std::string SystemCall::read(uint64_t address, size_t size) const {
  std::string bytes(size, '\0');
  const iovec into{bytes.data(), size};
  const iovec from = remote_bytes(address, size);
  require_whole_transfer(::process_vm_readv(thread_, &into, 1, &from, 1, 0), size);
  return bytes;
}

std::string SystemCall::read_path(uint64_t address) const {
  // Aligned pieces never reach into the next page, which may not be mapped.
  constexpr uint64_t kPieceBytes = 512;
  std::string path;
  while (path.size() < PATH_MAX) {
    const uint64_t next = address + path.size();
    path += read(next, kPieceBytes - next % kPieceBytes);
    if (const size_t end = path.find('\0'); end != std::string::npos) return path.substr(0, end);
  }
  throw std::system_error(ENAMETOOLONG, std::generic_category());
}

void SystemCall::write(uint64_t address, std::string_view bytes) const {
  const iovec from{const_cast<char*>(bytes.data()), bytes.size()};
  const iovec into = remote_bytes(address, bytes.size());
  require_whole_transfer(::process_vm_writev(thread_, &from, 1, &into, 1, 0), bytes.size());
}

}  // namespace torchrepro::sandbox
