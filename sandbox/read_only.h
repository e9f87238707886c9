#pragma once

// Keeps a forked child of the job from changing what its parent goes on to use. This guards against
// a dataset's ordinary side effects, and is no defence against hostile code: the code is the job's.
namespace torchrepro::sandbox {

// Afterwards this process shares no file position, socket, pipe or writable memory with its parent,
// and cannot change a file. `kept` is a descriptor that stays as it is. Call it while there is one
// thread. Throws if any of that cannot be done.
void become_read_only(int kept, bool may_connect);

}  // namespace torchrepro::sandbox
