#pragma once

#include <string>

#include "replayer/analysis/diagnosis.h"

// A bad value in words: what it is, where it came from and where it went. For explanation.cpp and
// the bug report. Each is empty if nothing is known.
namespace torchrepro {

// "label 10 is out of range for 10 classes", or else the error's own message.
std::string headline_of(const Capture& capture, const Failed& failure);

// The position in the op's argument, of which the checked operand may be one row.
Shape position_in_argument(const ops::CheckedOperand& operand, const BadElement& bad_element);

// "target[11] = 10; valid labels are 0 to 9, or -100. 1 of 16 is bad."
std::string describe_bad_element(const ops::CheckedOperand& operand, const BadElement& bad_element);

// "ImageFolder[148], row 11 of batch[1]. It came from the DataLoader unchanged."
std::string describe_origin(const Capture& capture, const Failed& failure,
                            const Diagnosis& diagnosis);

// "output[3, 0] = -inf, from input = 0. 1 of 16 is bad."
std::string describe_non_finite(const Capture& capture, const Failed& failure);

// "through cat at train.py:18, mse_loss at train.py:32"
std::string describe_spread(const Capture& capture, const NonFinite& found);

// "argmax at train.py:19 returns 1002 at [0] on the GPU, and 2 on the CPU from the same inputs."
std::string describe_divergence(const Capture& capture, const Divergence& divergence);

}  // namespace torchrepro
