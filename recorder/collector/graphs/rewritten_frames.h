#pragma once

#include "formats/trace.h"

// Dynamo rewrites a compiled function to call its graph, and the line of that call means nothing.
// The lines that the graph was traced from take the place of that frame.
namespace torchrepro::collector {

// A function's name without its class. After a graph break, `forward` goes on as
// "torch_dynamo_resume_in_forward_at_12", which is "forward" too.
std::string_view plain_name(std::string_view function);

// The frame that called the compiled function, if `frame` is or lies inside the rewritten frame of
// the function that `traced` is a line of.
std::optional<uint32_t> caller_of_rewritten(const Capture& capture, uint32_t frame,
                                            const Frame& traced);

// The innermost frame at or around this one that is not in torch's code or ours, or 0.
uint32_t frame_outside_torch(const Capture& capture, uint32_t frame);

// Whether FX generated its code from a graph.
bool is_generated(const Frame& frame);

}  // namespace torchrepro::collector
