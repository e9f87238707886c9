#include "base/sandbox/confine.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "base/memory_limit.h"
#include "base/sandbox/filter.h"

namespace torchrepro::sandbox {
namespace {

constexpr const char* kAlwaysAllowed =
    "brk mmap mprotect mremap munmap madvise mbind get_mempolicy set_mempolicy membarrier "
    "read pread64 readv write pwrite64 writev lseek ftruncate close dup dup2 dup3 pipe2 "
    "fstat stat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink "
    "readlinkat getdents64 getcwd poll ppoll "
    "futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity "
    "sched_getparam sched_getscheduler sched_get_priority_max sched_get_priority_min getcpu "
    "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit exit_group "
    "clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times "
    "getpid getppid gettid getuid geteuid getgid getegid getrandom getrusage getrlimit sysinfo "
    "uname";

// Any call that no rule allows fails with EPERM, and the process continues.
Filter arithmetic_filter() {
  constexpr uint64_t kWriting = O_ACCMODE | O_CREAT | O_TRUNC;
  Filter filter(SCMP_ACT_ERRNO(EPERM));
  filter.allow(kAlwaysAllowed);
  filter.allow("open", masked(1, kWriting, O_RDONLY));
  filter.allow("openat", masked(2, kWriting, O_RDONLY));
  // A paused job's tensors come through an inherited socket. No call can make or connect a socket.
  filter.allow("sendto recvfrom", equal(4, 0));
  filter.allow("prlimit64", equal(2, 0));  // A limit may be read, but not set.
  filter.allow("prctl", equal(0, PR_SET_NAME));
  filter.allow("sched_setaffinity", equal(0, 0));
  filter.allow("tgkill", equal(0, ::getpid()));  // abort() needs this call.
  for (const int command : {F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC})
    filter.allow("fcntl", equal(1, command));
  // A filter cannot read the flags of clone3. ENOSYS makes libc fall back to clone.
  filter.add(SCMP_ACT_ERRNO(ENOSYS), "clone3");
  for (const int request : {FIOCLEX, FIONCLEX}) filter.allow("ioctl", equal(1, request));
  filter.allow("clone", masked(0, CLONE_THREAD, CLONE_THREAD));
  return filter;
}

// Returns the bytes of data that the process holds before the replay begins: the libraries' data
// and the trace.
int64_t data_in_use() {
  std::ifstream sizes("/proc/self/statm");
  int64_t pages = 0;
  for (int field = 0; field < 6; ++field) sizes >> pages;
  return pages * ::sysconf(_SC_PAGESIZE);
}

int64_t cap_in_force = 0;

void limit_memory(int64_t memory) {
  if (memory == 0) memory = usable_memory() / 4 * 3;
  cap_in_force = memory;
  rlimit limit{};
  require(::getrlimit(RLIMIT_DATA, &limit));
  limit.rlim_cur = limit.rlim_max = std::min<rlim_t>(limit.rlim_cur, memory + data_in_use());
  require(::setrlimit(RLIMIT_DATA, &limit));
}

}  // namespace

int64_t memory_cap() { return cap_in_force > 0 ? cap_in_force : usable_memory(); }

void confine(Rights rights, int64_t memory) {
  limit_memory(memory);
  require(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  if (rights != Rights::kAnyCall) arithmetic_filter().load();
}

Descriptor export_arithmetic_filter() {
  Descriptor file = memory_file("filter", OnExec::kInherit);
  arithmetic_filter().write_to(file.get());
  return file;
}

}  // namespace torchrepro::sandbox
