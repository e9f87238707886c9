#include "base/sandbox/call_table.h"

#include <sys/ioctl.h>
#include <sys/mman.h>

#include <unordered_map>

namespace torchrepro::sandbox {
namespace {

using enum CallKind;

constexpr bool kFollows = true;
constexpr bool kStays = false;
constexpr PathArguments kFirstPath = {kNoArgument, 0};
constexpr PathArguments kSecondPath = {kNoArgument, 1};
constexpr PathArguments kPathAt = {0, 1};
constexpr PathArguments kDescriptor = {0, kNoArgument};

constexpr CallRow kCallRows[] = {
    {"access chdir execve getxattr listxattr statfs", kLookUp, kFirstPath, kFollows},
    {"readlink lgetxattr llistxattr", kLookUp, kFirstPath, kStays},
    {"inotify_add_watch", kLookUp, kSecondPath, kFollows},
    {"faccessat", kLookUp, kPathAt, kFollows},
    {"faccessat2", kLookUp, kPathAt, kFollows, 3},
    {"execveat", kLookUp, kPathAt, kFollows, 4},
    {"readlinkat", kLookUp, kPathAt, kStays},
    {"stat", kStat, kFirstPath, kFollows},
    {"lstat", kStat, kFirstPath, kStays},
    {"newfstatat", kStat, kPathAt, kFollows, 3},
    {"statx", kStatx, kPathAt, kFollows, 2},
    {"creat", kOpen, kFirstPath, kFollows},
    {"open", kOpen, kFirstPath, kFollows, 1},
    {"openat", kOpen, kPathAt, kFollows, 2},
    {"truncate", kTruncate, kFirstPath, kFollows},
    {"chmod chown utime utimes setxattr removexattr", kSetAttribute, kFirstPath, kFollows},
    {"lchown lsetxattr lremovexattr", kSetAttribute, kFirstPath, kStays},
    {"fchmod fchown fsetxattr fremovexattr", kSetAttribute, kDescriptor},
    {"fchmodat futimesat", kSetAttribute, kPathAt, kFollows},
    {"utimensat", kSetAttribute, kPathAt, kFollows, 3},
    {"fchownat", kSetAttribute, kPathAt, kFollows, 4},
    {"mkdir mknod", kMake, kFirstPath},
    {"mkdirat mknodat", kMake, kPathAt},
    {"symlink", kMakeLink, kSecondPath},
    {"symlinkat", kMakeLink, {1, 2}},
    {"link", kHardLink, kFirstPath, kStays, kNoArgument, kSecondPath},
    {"linkat", kHardLink, kPathAt, kStays, 4, {2, 3}},
    {"rename", kRename, kFirstPath, kStays, kNoArgument, kSecondPath},
    {"renameat", kRename, kPathAt, kStays, kNoArgument, {2, 3}},
    {"renameat2", kRename, kPathAt, kStays, 4, {2, 3}},
    {"unlink", kUnlink, kFirstPath},
    {"unlinkat", kUnlink, kPathAt, kStays, 2},
    {"rmdir", kRemoveFolder, kFirstPath},
    {"getdents64", kList, kDescriptor},
    {"getcwd", kGetFolder},
    {"bind", kBind},
    {"connect", kConnect},
    {"write writev pwrite64 pwritev pwritev2 ftruncate fallocate", kWrite, kDescriptor},
    {"mmap", kMapShared, {4, kNoArgument}, kStays, 3},
    {"mount umount2 move_mount mount_setattr fsopen fspick open_tree chroot pivot_root setns "
     "open_by_handle_at acct swapon",
     kUndivertable},
    {"read readv splice recvfrom recvmsg recvmmsg sendto sendmsg sendmmsg accept accept4 "
     "getsockname getpeername getsockopt setsockopt",
     kReceive, kDescriptor},
    {"socket", kOpenSocket},
    {"mq_open mq_unlink mq_timedreceive mq_timedsend msgrcv msgsnd semop semtimedop shmat",
     kUseQueue},
};

// The table accounts for all calls up to Linux 6.4. Newer calls are blocked, because they include
// further ways to change a file's attributes. Their numbers are the same on every architecture.
constexpr int kFirstNewerCall = 451;
constexpr int kEndOfNewerCalls = 512;

// FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR can change a file through a read-only descriptor. They are
// defined here because their header conflicts with the headers of some versions of glibc.
constexpr uint64_t kSetFlagsRequest = _IOW('f', 2, long);
constexpr uint64_t kSetAttributesRequest = _IOW('X', 32, char[28]);

}  // namespace

const CallRow* row_of_call(int number) {
  static const auto rows = [] {
    std::unordered_map<int, const CallRow*> by_number;
    for (const CallRow& row : kCallRows) {
      for (const int call : call_numbers(std::string(row.names))) by_number[call] = &row;
    }
    return by_number;
  }();
  const auto found = rows.find(number);
  return found != rows.end() ? found->second : nullptr;
}

Filter supervised_calls_filter(bool is_isolated) {
  constexpr uint32_t kStop = SCMP_ACT_TRACE(0);
  constexpr uint32_t kAbsent = SCMP_ACT_ERRNO(ENOSYS);
  Filter filter(SCMP_ACT_ALLOW);
  for (const CallRow& row : kCallRows) {
    const std::string names(row.names);
    if (row.kind == kMapShared) {
      filter.add(kStop, names, masked(2, PROT_WRITE, PROT_WRITE),
                 masked(row.flags, MAP_SHARED | MAP_ANONYMOUS, MAP_SHARED));
    } else if (row.kind < kReceive || is_isolated) {
      filter.add(kStop, names);
    }
  }
  filter.add(kAbsent, "openat2 io_uring_setup io_uring_enter io_uring_register");
  for (int number = kFirstNewerCall; number < kEndOfNewerCalls; ++number)
    filter.add_number(kAbsent, number);
  for (const uint64_t request : {kSetFlagsRequest, kSetAttributesRequest})
    filter.add(SCMP_ACT_ERRNO(EPERM), "ioctl", masked(1, UINT32_MAX, request));
  return filter;
}

}  // namespace torchrepro::sandbox
