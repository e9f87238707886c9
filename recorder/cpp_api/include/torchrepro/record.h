#pragma once

#include <functional>
#include <string>

// The public C++ API, for a program that uses libtorch. It records the ops of every thread in the
// calling process, and starts a separate process that writes the capture.
namespace torchrepro {

// Runs `work` with the recorder on. If `work` throws or the process crashes, a capture is written
// into `folder`, and its diagnosis is printed on stderr. The exception is rethrown.
[[gnu::visibility("default")]] void record(const std::string& folder,
                                           const std::function<void()>& work);

// Ends a step. Call it after the optimizer's step, so that the capture holds and counts whole
// steps. It does nothing outside `record`.
[[gnu::visibility("default")]] void step();

}  // namespace torchrepro
