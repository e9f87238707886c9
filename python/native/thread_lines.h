#pragma once

namespace torchrepro::python {

// Starts the thread that tells the collector where this process's threads are: see
// recorder/journal/thread_lines.h. Does nothing if the process has that thread already, or does not
// run under `torchrepro record`. Call it with the GIL held. It throws nothing.
void serve_thread_lines(bool is_loader_worker);

}  // namespace torchrepro::python
