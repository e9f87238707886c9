#include "replayer/doctor/rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include "base/text.h"
#include "formats/error_kind.h"
#include "formats/facts.h"

namespace torchrepro {
namespace {

using Result = std::optional<Finding>;

// Library handles and workspaces are allocated outside torch's cache, and need about this much.
constexpr int64_t kNearlyFull = 256 << 20;

std::string text(const Facts& all, std::string_view key) {
  const auto found = all.find(key);
  return found == all.end() ? "" : found->second;
}

std::optional<int64_t> number(const Facts& all, std::string_view key) {
  return parse_integer(text(all, key));
}

std::string cuda_version(int64_t code) {
  return fmt::format("{}.{}", code / 1000, code % 1000 / 10);
}

// Returns the first CUDA version whose libraries have kernels for this compute capability.
int64_t first_cuda_for(int64_t capability) {
  return capability >= 100 ? 12080 : capability >= 90 ? 11080 : capability >= 80 ? 11000 : 0;
}

// Returns true if a GPU can run machine code that was built for `target`. Machine code runs on
// later GPUs of the same generation. The exception is the integrated GPU of a Jetson or Drive
// board, which shares machine code with no other GPU.
bool runs_machine_code(int64_t gpu, int64_t target) {
  constexpr int64_t kIntegrated[] = {53, 62, 72, 87, 101};
  if (target == 101 && gpu == 110) return true;  // CUDA 13 has renumbered this GPU.
  if (std::ranges::count(kIntegrated, gpu) > 0 || std::ranges::count(kIntegrated, target) > 0)
    return gpu == target;
  return target / 10 == gpu / 10 && target <= gpu;
}

Result architecture(const Facts& all) {
  const auto gpu = number(all, facts::kGpuCapability);
  const auto built = text(all, facts::kCudaArchitectures);
  if (!gpu || built.empty()) return std::nullopt;
  bool compiles = false;
  std::istringstream words(built);
  for (std::string word; words >> word;) {
    const char suffix = word.back() == 'a' || word.back() == 'f' ? word.back() : '\0';
    if (suffix != '\0') word.pop_back();
    const auto target = parse_integer(word.substr(word.find('_') + 1));
    if (!target || *target > *gpu || (suffix == 'a' && target != gpu)) continue;
    const bool same_generation = *target / 10 == *gpu / 10;
    if (word.starts_with("sm_") && runs_machine_code(*gpu, *target)) return std::nullopt;
    compiles |= word.starts_with("compute_") && (suffix == '\0' || same_generation);
  }
  const auto subject =
      fmt::format("The GPU has compute capability {}.{}, and this torch was built for {}.",
                  *gpu / 10, *gpu % 10, printable(built));
  const auto runtime = number(all, facts::kCudaRuntime);
  if (compiles && (!runtime || runtime >= first_cuda_for(*gpu))) {
    return Finding{"architecture", false,
                   subject + " Its kernels are compiled at first use, which is slow.", ""};
  }
  return Finding{"architecture", true,
                 subject +
                     " It has no kernels for this GPU, which cuDNN may report as "
                     "CUDNN_STATUS_EXECUTION_FAILED.",
                 "Install a build of torch that lists this GPU's architecture."};
}

Result driver(const Facts& all) {
  const auto driver = number(all, facts::kCudaDriver);
  const auto runtime = number(all, facts::kCudaRuntime);
  if (!driver || !runtime || driver >= runtime) return std::nullopt;
  if (driver == 0 && is_error_of_kind(text(all, facts::kTraceback), ErrorKind::kNoDevice)) {
    return Finding{"driver", true, "The job asked for a GPU, and found no NVIDIA driver.",
                   "Install the driver, or give the container access to the GPU."};
  }
  if (driver == 0)
    return Finding{"driver", false, "There is no NVIDIA driver, so only the CPU can be used.", ""};
  const auto subject = fmt::format("The driver supports CUDA {}, and this torch uses CUDA {}.",
                                   cuda_version(*driver), cuda_version(*runtime));
  if (*driver / 1000 == *runtime / 1000)
    return Finding{"driver", false,
                   subject + " That works, except for kernels compiled at run time.", ""};
  return Finding{"driver", true, subject,
                 fmt::format("Update the driver, or install a torch for CUDA {}.", *driver / 1000)};
}

Result cudnn_version(const Facts& all) {
  const auto built = number(all, facts::kCudnnBuilt);
  const auto loaded = number(all, facts::kCudnnLoaded);
  if (!built || !loaded) return std::nullopt;
  // Before cuDNN 9 the major version counted in thousands.
  const auto split = [](int64_t code) {
    const int64_t unit = code >= 90000 ? 10000 : 1000;
    return std::pair(code / unit, code % unit / 100);
  };
  const auto [built_major, built_minor] = split(*built);
  const auto [major, minor] = split(*loaded);
  if (major == built_major && minor >= built_minor) return std::nullopt;
  return Finding{"cudnn_version", true,
                 fmt::format("torch was built against cuDNN {}.{}, and cuDNN {}.{} was loaded.",
                             built_major, built_minor, major, minor),
                 "Take the other cuDNN off LD_LIBRARY_PATH, or reinstall torch to get its own."};
}

Result cudnn_folders(const Facts& all) {
  const auto folders = text(all, facts::kCudnnFolders);
  if (folders.find(':') == std::string::npos) return std::nullopt;
  return Finding{"cudnn_folders", true,
                 "Parts of cuDNN were loaded from different folders: " + printable(folders),
                 "Leave one cuDNN on LD_LIBRARY_PATH, or none."};
}

Result disguised_out_of_memory(const Facts& all) {
  const auto reported = text(all, facts::kReported);
  const auto free = number(all, facts::kGpuFreeBytes);
  // An earlier device fault gives the same statuses, but also leaves the device dead.
  if (!free || free >= kNearlyFull || !text(all, facts::kDeviceError).empty() ||
      !is_error_of_kind(reported, ErrorKind::kLibraryAllocation)) {
    return std::nullopt;
  }
  return Finding{
      kOutOfMemoryRule, true,
      fmt::format(
          "The GPU had only {} free, and this status is how a library says that it ran out.",
          format_size(*free)),
      "Use a smaller batch, or stop the other processes on the GPU."};
}

}  // namespace

std::vector<Finding> examine(const Facts& facts) {
  std::vector<Finding> findings;
  for (const auto rule :
       {disguised_out_of_memory, architecture, driver, cudnn_version, cudnn_folders}) {
    if (auto finding = rule(facts)) findings.push_back(std::move(*finding));
  }
  return findings;
}

}  // namespace torchrepro
