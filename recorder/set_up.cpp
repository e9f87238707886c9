#include "recorder/set_up.h"

#include <fmt/format.h>

#include <algorithm>

#include "formats/error_kind.h"
#include "pytorch/device/cuda.h"

namespace torchrepro::recorder {
namespace {

std::optional<int> first_gpu(const std::vector<c10::Device>& devices) {
  const auto used = std::ranges::find_if(devices, &c10::Device::is_cuda);
  return used != devices.end() ? std::optional<int>(used->index()) : std::nullopt;
}

std::string as_lines(const Facts& facts) {
  std::string lines;
  for (const auto& [key, value] : facts) lines += fmt::format("{}={}\n", key, value);
  return lines;
}

}  // namespace

std::string identify_gpu(const std::vector<c10::Device>& devices) {
  const auto gpu = first_gpu(devices);
  return gpu ? as_lines(device::cuda::identify(gpu)) : "";
}

std::string describe_set_up(const std::vector<c10::Device>& devices, std::string_view error) {
  const auto gpu = first_gpu(devices);
  if (!gpu && !is_error_of_kind(error, ErrorKind::kNoDevice)) return "";
  return as_lines(device::cuda::describe(gpu));
}

}  // namespace torchrepro::recorder
