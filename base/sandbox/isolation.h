#pragma once

#include <sys/stat.h>

#include <set>

#include "base/file.h"

// Keeps a forked child of the job from changing anything that its parent still uses. The child
// calls these functions before it fetches samples again. They guard against a dataset's ordinary
// side effects, and are no defence against hostile code, since the code is the job's own.
namespace torchrepro::sandbox {

// Lists the resources that a detached process must not use as its parent does. A supervisor that is
// given an Isolation ends the process if it tries to use one of them, or a server, a queue or a
// device. Returning an error would not be safe, because a dataset may catch the error and return
// another sample.
struct Isolation {
  FileIdentity placeholder;  // The file that replaces the parent's pipes, sockets and devices.
  std::set<FileIdentity> read_only;  // The files that the parent has open for reading and writing.
};

// Makes this process share no file position, socket, pipe or writable memory with its parent. Only
// the descriptor `kept` stays as it is. The process must have only one thread. Throws if the
// process cannot be fully detached.
Isolation detach_from_parent(int kept);

// Returns whether the file is a device such as /dev/null or /dev/urandom. Reading such a device
// takes no data away from other processes.
bool is_memory_device(const struct stat& status);

// Reopens each file that this process has inherited for writing, under the same descriptor. Under a
// supervisor, later writes then go to a private copy. Stdout and stderr stay as they are.
void reopen_inherited_files();

}  // namespace torchrepro::sandbox
