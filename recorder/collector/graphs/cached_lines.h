#pragma once

#include <span>

#include "recorder/collector/graphs/call_sites.h"
#include "recorder/collector/graphs/graph_text.h"

namespace torchrepro::collector {

// Corrects the source lines of a graph that came from Inductor's cache, while the collector splices
// the graph. The cache ignores source lines, so a cached graph has the lines of the program that
// filled the cache. That may be this program before an edit, or another program with the same ops.
//
// Each node gets the line with the same code among the lines that Dynamo traced in this run. A node
// whose line is ambiguous gets no line. If `traced` is empty, nothing is changed.
void update_cached_lines(GraphText& graph, std::span<const TracedLine> traced);

}  // namespace torchrepro::collector
