#pragma once

#include <functional>

#include "base/file.h"
#include "recorder/recording.h"

// Answers the collector's requests in the job's process, after a failure of this process or of
// another rank. recorder/journal/collector_protocol.h lists the requests.
namespace torchrepro::recorder {

// Serves requests until the collector says that it is done, and then returns true. Returns false if
// the socket is closed or times out. `devices_idle` says that the devices have finished all their
// work. `on_busy` is called with true before each request is served, and with false afterwards.
bool serve_requests(
    const GuardedDescriptor& socket, Recording& recording, bool devices_idle,
    const std::function<void(bool)>& on_busy = [](bool) {});

}  // namespace torchrepro::recorder
