#pragma once

#include "formats/trace.h"

namespace torchrepro::ops {

// What users read for an entry of a trace: "add" for PyTorch's op, and for the recorder's own
// entries what they stand for, such as "the Triton kernel softmax". The text may be the job's.
std::string display_name(const Capture& capture, const Op& op);

// The same where only the operator is known.
std::string_view display_name(std::string_view operator_name);

// The name in JSON output: an op's full name, such as "aten::add", or for one of the recorder's own
// entries the display name.
std::string public_name(const Capture& capture, const Op& op);

}  // namespace torchrepro::ops
