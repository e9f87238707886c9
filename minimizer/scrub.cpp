#include "minimizer/scrub.h"

#include <algorithm>
#include <filesystem>
#include <regex>

#include "base/text.h"
#include "formats/facts.h"

namespace torchrepro::minimizer {

std::string without_paths(std::string_view text) {
  static const std::regex folders(R"((^|[\s'"(=:\[])~?(/[^\s/'":]+)+/)");
  return std::regex_replace(std::string(text.substr(0, 1000)), folders, "$1.../");
}

Capture scrubbed(const Capture& capture) {
  constexpr std::string_view kKept[] = {
      facts::kTorch,         facts::kPython,      facts::kCuda,        facts::kPlatform,
      facts::kCpuCapability, facts::kThreads,     facts::kGpu,         facts::kGpuCapability,
      facts::kCudaDriver,    facts::kCudnnLoaded, facts::kCudaRuntime, facts::kHip,
      facts::kDebugBuild,    facts::kSystem,      facts::kLibc,        facts::kProcessor,
      facts::kPackages};
  constexpr std::string_view kErrors[] = {facts::kReported, facts::kDeviceError};
  Capture clean = capture;
  clean.facts.clear();
  for (const auto& [key, value] : capture.facts) {
    if (std::ranges::count(kKept, key) > 0) clean.facts[key] = value;
    if (std::ranges::count(kErrors, key) > 0) clean.facts[key] = without_paths(first_line(value));
  }
  clean.frames.clear();
  for (auto& op : clean.ops) {
    const Frame* source = source_of(capture, op);
    if (source != nullptr) {
      clean.frames.push_back(
          {.file = std::filesystem::path(source->file).filename(), .line = source->line});
    }
    op.frame = source != nullptr ? clean.frames.size() : 0;
    op.forward_frame = op.forward_frame != 0 ? op.frame : 0;
    op.error = without_paths(first_line(op.error));
  }
  return clean;
}

}  // namespace torchrepro::minimizer
