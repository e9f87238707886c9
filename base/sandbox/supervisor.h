#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/sandbox/isolation.h"

// Runs the job's code so that it cannot change or remove an existing file, and leaves no file or
// process behind. `scan` uses it, and so does a failed process that fetches its samples again.
//
// A seccomp filter stops each system call that takes a path, in the supervised process and in all
// its descendants. The supervisor traces these processes with ptrace, and redirects each call to a
// copy-on-write view of the file system (overlay.h). This needs no privilege and no namespace. If
// the supervisor dies, the kernel kills every traced process.
namespace torchrepro::sandbox {

struct SupervisedEnd {
  int wait_status = 0;      // The wait status of the first supervised process.
  std::string stop_reason;  // Set if the supervisor ended the job: "it was about to ...".
};

// Calls `work` in a forked child, which exits when `work` returns. The calling process becomes the
// supervisor. It must have one thread and no children, and must exit afterwards.
//
// Returns when the child has ended, when this process gets SIGTERM, or when this process's parent
// dies. By then, all supervised processes have been killed and their files removed. Throws
// InputError without calling `work` if the system does not allow the supervision.
SupervisedEnd supervise(const std::function<void()>& work,
                        const std::optional<Isolation>& isolation = std::nullopt);

}  // namespace torchrepro::sandbox
