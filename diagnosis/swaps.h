#pragma once

#include "diagnosis/suspect.h"

namespace torchrepro::diagnosis {

// The samples behind values that ops have mixed, found by experiment in this process. They are
// named only if the bad elements all go once their rows hold another sample's data, and all stay
// when that is done to the other rows instead.
std::optional<std::vector<int64_t>> find_samples_by_swapping(const Capture& capture,
                                                             const Suspect& suspect);

}  // namespace torchrepro::diagnosis
