#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/sandbox/isolation.h"

// Runs code of the job's so that it cannot change or remove a file that exists, and leaves no file
// and no process behind.
//
// A seccomp filter stops each system call that takes a path, in the supervised process and in all
// that this starts. The supervisor traces them with ptrace, and points the call at a copy-on-write
// view of the file system (overlay.h). That needs no privilege and no namespace. If the supervisor
// dies, the kernel kills every process that it traced.
namespace torchrepro::sandbox {

struct SupervisedEnd {
  int wait_status = 0;      // Of the first supervised process.
  std::string stop_reason;  // Set if the supervisor ended the job: "it was about to ...".
};

// Calls `work` in a forked child, which exits when that returns. The calling process becomes the
// supervisor, and must exit afterwards. It must have one thread and no children.
//
// Returns when the child has ended, when this process gets SIGTERM, or when this process's parent
// dies. All supervised processes have then been killed, and their files removed. Throws InputError,
// and does not call `work`, if the system does not allow the supervision.
SupervisedEnd supervise(const std::function<void()>& work,
                        const std::optional<Isolation>& isolation = std::nullopt);

}  // namespace torchrepro::sandbox
