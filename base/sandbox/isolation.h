#pragma once

#include <sys/stat.h>

#include <set>

#include "base/file.h"

// Keeps a forked child of the job from changing what its parent goes on to use. This guards against
// a dataset's ordinary side effects, and is no defence against hostile code: the code is the job's.
namespace torchrepro::sandbox {

// What a detached process can no longer use as its parent does. A supervisor that is given this
// ends the process when it tries to, or when it turns to a server, a queue or a device. An error
// would not do: a dataset may catch that, and return another sample.
struct Isolation {
  FileIdentity placeholder;          // What stands in for the parent's pipes, sockets and devices.
  std::set<FileIdentity> read_only;  // The files that the parent has open to read and write.
};

// Afterwards this process shares no file position, socket, pipe or writable memory with its parent.
// `kept` is a descriptor that stays as it is. Call it while there is one thread. Throws if any of
// that cannot be done.
Isolation detach_from_parent(int kept);

// Such as /dev/null and /dev/urandom, from which a reader takes nothing away.
bool is_memory_device(const struct stat& status);

// Opens each file that this process has inherited for writing once more, under the same number.
// Under a supervisor, its writes then go to a private copy. Stdout and stderr stay as they are.
void reopen_inherited_files();

}  // namespace torchrepro::sandbox
