#pragma once

#include <c10/core/Device.h>

#include <string>
#include <string_view>
#include <vector>

// The facts about the first GPU among a job's devices, as text for the journal's `set_up`.
namespace torchrepro::recorder {

// Its model and driver, which are safe to ask for while the job runs. Empty if there is no GPU.
std::string identify_gpu(const std::vector<c10::Device>& devices);

// All that `doctor` needs, after this error. Empty for a job that never asked for a GPU, since the
// GPU set-up cannot have caused its failure.
std::string describe_set_up(const std::vector<c10::Device>& devices, std::string_view error);

}  // namespace torchrepro::recorder
