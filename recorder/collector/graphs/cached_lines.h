#pragma once

#include <span>

#include "recorder/collector/graphs/call_sites.h"
#include "recorder/collector/graphs/graph_text.h"

namespace torchrepro::collector {

// Inductor's cache ignores source lines. So a graph from it has the lines of whichever program
// filled the cache: this one before an edit, or another with the same ops. This gives each node the
// line with the same code among those that Dynamo traced in this run. A node whose line cannot be
// told is left without one. With no traced lines, nothing is changed.
void update_cached_lines(GraphText& graph, std::span<const TracedLine> traced);

}  // namespace torchrepro::collector
