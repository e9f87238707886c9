#pragma once

#include <string>

#include "replayer/report/report.h"

// Words a bad value and its origin, for the terminal and the Markdown renderer. Every result is
// safe to print.
namespace torchrepro {

// "target[11] = 10; valid labels are 0 to 9, or -100. 1 of 16 is bad."
// "output[3, 0] = -inf, from input = 0. 1 of 16 is bad."
std::string describe_bad_value(const BadValueReport& bad);

// "ImageFolder[148], row 11 of batch[1]. It came from the DataLoader unchanged." The result is
// empty if nothing is known.
std::string describe_origin(const OriginReport& origin);

// "argmax at train.py:19 returns 1002 at [0] on the GPU, and 2 on the CPU from the same inputs."
std::string describe_divergence(const DivergenceReport& divergence);

}  // namespace torchrepro
