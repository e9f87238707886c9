#pragma once

#include <string>

#include "pytorch/ops/checks.h"
#include "replayer/engine/bad_element.h"

// Formats bad elements. The analyses build a failure's message from these parts when no kernel
// gives an error, and the reports use the same parts so that both agree.
namespace torchrepro {

// Returns, for example, "'targets' of _ctc_loss holds 14; valid values are 0 to 11".
std::string bad_element_message(const ops::CheckedOperand& operand, const BadElement& bad_element);

// Returns, for example, "10", "0.25" or "nan".
std::string to_string(const Number& number);

// Returns, for example, "0 to 9, or -100".
std::string valid_values(const ops::CheckedOperand& operand);

}  // namespace torchrepro
