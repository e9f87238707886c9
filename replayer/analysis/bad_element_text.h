#pragma once

#include <string>

#include "pytorch/ops/checks.h"
#include "replayer/engine/bad_element.h"

// Where no kernel gives an error for a bad element, the failure's message is made of these. Reports
// use the same parts, so that the two agree.
namespace torchrepro {

// "'targets' of _ctc_loss holds 14; valid values are 0 to 11"
std::string bad_element_message(const ops::CheckedOperand& operand, const BadElement& bad_element);

// "10", "0.25", "nan"
std::string to_string(const Number& number);

// "0 to 9, or -100"
std::string valid_values(const ops::CheckedOperand& operand);

}  // namespace torchrepro
