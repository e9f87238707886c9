#pragma once

#include <functional>
#include <string>

namespace torchrepro {

// Runs `work` with the recorder on. If it throws or the process crashes, a capture is written into
// `folder` and its diagnosis printed on stderr. The exception is thrown on.
[[gnu::visibility("default")]] void record(const std::string& folder,
                                           const std::function<void()>& work);

// Ends a step. Call it after the optimizer's, so that the capture holds and counts whole steps.
// It does nothing outside `record`.
[[gnu::visibility("default")]] void step();

}  // namespace torchrepro
