#pragma once

#include <map>

#include "recorder/collector/journal_reader.h"

namespace torchrepro::collector {

// What the journal says about one scope, besides its marks. See journal::Fence. Frames and
// operators have their numbers in the capture.
struct Scope {
  std::optional<FunctionCall> function;
  std::vector<Novelty> novelties;
  std::optional<journal::FreedUse> freed;
};

using Scopes = std::map<uint64_t, Scope>;

// Works out where a dead device stopped, from the events that the capture was assembled from. Call
// it after the graphs have been spliced. Returns nothing if the events show no work in flight.
// `graph_mark` is the word of journal::Header::graph_mark.
std::optional<DeviceStop> find_device_stop(const Capture& capture, std::span<const Entry> events,
                                           const Scopes& scopes, uint32_t graph_mark);

}  // namespace torchrepro::collector
