#pragma once

#include <string>
#include <string_view>

#include "formats/trace.h"

// Says which text arguments of ops are PyTorch's own words, such as "mean". The job wrote any other
// text, so the minimizer neither shares it nor gives it to a compiler.
namespace torchrepro::ops {

// The text itself if it is a choice that PyTorch defines for this parameter. Otherwise a neutral
// text, with which an ATen op fails in the same way.
std::string public_text(const Operator& op, std::string_view parameter, const std::string& text);

// Returns true if `public_text` would leave every text argument of this call unchanged.
bool has_only_public_texts(const Capture& capture, const Op& op);

// Whether the parameter is an einsum equation. Its letters are renamed, and errors quote them.
bool is_equation(const Operator& op, std::string_view parameter);

}  // namespace torchrepro::ops
