#pragma once

#include "replayer/analysis/samples/bad_tensor.h"

namespace torchrepro::analysis {

// The samples behind values that ops have mixed, found by experiment. Call it in a child process.
// They are named only if the bad elements all go once their rows hold another sample's data, and
// all stay when that is done to the other rows instead.
std::optional<std::vector<int64_t>> find_samples_by_replacing_rows(const Capture& capture,
                                                                   const BadTensor& bad);

}  // namespace torchrepro::analysis
