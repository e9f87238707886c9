#pragma once

#include <c10/core/Device.h>

#include <string>
#include <string_view>
#include <vector>

// Describes the first GPU among a job's devices, as text for journal::FailureTexts::set_up. The
// recorder calls these functions in the job's process.
namespace torchrepro::recorder {

// Returns the GPU's model and driver, which are safe to query while the job runs. The text is empty
// if there is no GPU.
std::string identify_gpu(const std::vector<c10::Device>& devices);

// Returns all the facts that `doctor` needs after this error. The text is empty for a job that
// never asked for a GPU, because the GPU set-up cannot have caused that job's failure.
std::string describe_set_up(const std::vector<c10::Device>& devices, std::string_view error);

}  // namespace torchrepro::recorder
