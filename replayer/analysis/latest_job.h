#pragma once

#include <span>

#include "formats/file/attachments.h"

// A folder may hold the captures of several jobs. These functions decide from the captures' facts
// which captures belong to the job that failed last. ranks.cpp calls them. They run no op.
namespace torchrepro {

// Returns when the process failed, in nanoseconds since 1970, or 0 if the capture does not say.
int64_t failed_at(const Capture& capture);

// Moves the captures of the latest job to the front, with the latest failure first, and returns
// their count.
size_t move_latest_job_to_front(std::span<NamedCapture> captures);

}  // namespace torchrepro
