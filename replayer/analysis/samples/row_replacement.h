#pragma once

#include "replayer/analysis/samples/bad_tensor.h"

namespace torchrepro::analysis {

// Finds by experiment the samples behind bad values that ops have mixed. It replays with some rows
// of the batch overwritten by the data of another sample, the donor. Samples are named only if
// replacing their rows removes every bad element, and replacing all other rows removes none.
// origin.cpp calls it in a child process.
std::optional<std::vector<int64_t>> find_samples_by_replacing_rows(const Capture& capture,
                                                                   const BadTensor& bad,
                                                                   c10::Device target);

}  // namespace torchrepro::analysis
