#pragma once

#include "formats/trace.h"

// Finds the frames that Dynamo has rewritten. Dynamo rewrites a compiled function to call its
// graph, and the line number of that call is meaningless. So the collector replaces the rewritten
// frame by the lines that the graph was traced from.
namespace torchrepro::collector {

// Returns a function's name without its class, and without Dynamo's additions. After a graph break,
// `forward` continues as "torch_dynamo_resume_in_forward_at_12", which also gives "forward".
std::string_view base_function_name(std::string_view function);

// Returns the frame that called the compiled function which contains the line `traced`. Returns
// nothing unless `frame` is that function's rewritten frame, or lies in torch's code below it.
std::optional<uint32_t> caller_of_rewritten(const Capture& capture, uint32_t frame,
                                            const Frame& traced);

// Returns the innermost of this frame and its callers that is outside torch and torchrepro, or 0.
uint32_t frame_outside_torch(const Capture& capture, uint32_t frame);

// Returns whether FX generated the frame's code from a graph.
bool is_generated(const Frame& frame);

// Returns whether the frame is a line of the user's that an op of FX's generated code was traced
// from.
bool is_traced_line(const Capture& capture, uint32_t frame);

}  // namespace torchrepro::collector
