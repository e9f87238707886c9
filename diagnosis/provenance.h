#pragma once

#include <string>

#include "diagnosis/origin.h"

// Where a bad value came from and where it went, in words. Each is empty if nothing is known.
namespace torchrepro {

// "dataset[148], row 11 of the batch. It came from the DataLoader unchanged."
std::string describe_origin(const Capture& capture, const Failed& failure, const Origin& origin);

// "output[3, 0] = -inf, from input = 0. 1 of 16 is bad."
std::string describe_non_finite(const Capture& capture, const Failed& failure);

// "through cat at train.py:18, mse_loss at train.py:32"
std::string describe_spread(const Capture& capture, const NonFinite& found);

}  // namespace torchrepro
