#pragma once

#include "recorder/journal/collector_protocol.h"

namespace torchrepro::recorder {

// What the recorder needs from Python in order to serve the collector. The Python extension sets
// these functions once, before it starts a recording. In a C++ program they do nothing.
struct InterpreterHooks {
  // Answers a request about the samples or the training state. The request is in one file, and the
  // response goes into the other. The calling thread may or may not hold the GIL.
  void (*respond)(const protocol::Request& question, int request,
                  int response) = [](const protocol::Request&, int, int) {};
  // Called when a device is found dead, under the recording's lock and without the GIL.
  void (*on_device_fault)() = [] {};
  // A thread that aborts the process calls these two, and never returns to Python. The first gives
  // up the GIL if the thread holds it. The second takes the GIL and keeps it.
  void (*let_other_threads_run)() = [] {};
  void (*stop_other_threads)() = [] {};
};

inline InterpreterHooks interpreter_hooks;

}  // namespace torchrepro::recorder
