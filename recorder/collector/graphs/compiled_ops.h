#pragma once

#include "recorder/collector/graphs/call_sites.h"
#include "recorder/collector/graphs/graph_text.h"
#include "recorder/collector/graphs/trace_builder.h"

// Works out the ops of one call of a compiled graph, from its text and its inputs' shapes.
namespace torchrepro::collector {

struct ParsedGraph {
  GraphText text;
  CallSites call_sites;
  std::vector<std::string> constants;
  std::vector<int64_t> written;
};

struct CompiledOps {
  std::vector<Op> ops;
  std::vector<Value> outputs;  // Where those ops leave each output. Opaque if that is not known.
  bool dynamic = false;
};

// `inputs` has one value for each of the graph's inputs and constants. A node that is no ordinary
// op, or whose shape depends on values, becomes an entry for unseen kernels.
CompiledOps ops_of_call(const ParsedGraph& graph, const Op& entry, const Value::List& inputs,
                        TraceBuilder& builder);

}  // namespace torchrepro::collector
