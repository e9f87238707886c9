#pragma once

#include "formats/trace.h"

// Names the entries of a trace for reports. These functions keep no state.
namespace torchrepro::ops {

// Returns the name that users read: "add" for an ATen op, and a description such as "the Triton
// kernel softmax" for an entry that the recorder made. The text may come from the job.
std::string display_name(const Capture& capture, const Op& op);

// Returns the display name when only the operator's name is known.
std::string_view display_name(std::string_view operator_name);

// Returns the name for JSON output: an op's full name, such as "aten::add", or the display name for
// an entry that the recorder made.
std::string public_name(const Capture& capture, const Op& op);

}  // namespace torchrepro::ops
