#pragma once

#include "recorder/collector/graphs/call_sites.h"
#include "recorder/collector/graphs/graph_text.h"
#include "recorder/collector/graphs/trace_builder.h"

// Works out the ops of one launch of an Inductor graph, from the graph's text and the shapes of its
// inputs. splice.cpp calls this code in the collector's process.
namespace torchrepro::collector {

struct ParsedGraph {
  GraphText text;
  CallSites call_sites;
  std::vector<std::string> constants;
  std::vector<int64_t> written;
};

struct CompiledOps {
  std::vector<Op> ops;
  // The value of each graph output in terms of `ops`. An unknown value is Opaque.
  std::vector<Value> outputs;
  bool dynamic = false;
};

// Returns the ops of the launch `entry`. `inputs` has one value for each of the graph's inputs and
// constants. A node that is not an ordinary op, or whose shape depends on values, becomes an opaque
// launch.
CompiledOps ops_of_call(const ParsedGraph& graph, const Op& entry, const Value::List& inputs,
                        TraceBuilder& builder);

}  // namespace torchrepro::collector
