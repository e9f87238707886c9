#pragma once

#include <string>
#include <string_view>

#include "formats/trace.h"

// Says which text arguments of ops are choices that PyTorch defines, such as "mean". Any other text
// comes from the job, so it is neither shared by the minimizer nor given to a compiler. Any thread
// may call these functions.
namespace torchrepro::ops {

// Returns `text` if it is a choice that PyTorch defines for this parameter. Otherwise returns a
// neutral text, with which an ATen op fails in the same way.
std::string public_text(const Operator& op, std::string_view parameter, const std::string& text);

// Returns true if `public_text` would leave every text argument of this call unchanged.
bool has_only_public_texts(const Capture& capture, const Op& op);

// Returns true if the parameter is an einsum equation. `public_text` renames an equation's letters,
// which also changes the errors that quote them.
bool is_equation(const Operator& op, std::string_view parameter);

}  // namespace torchrepro::ops
