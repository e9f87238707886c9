#include "minimizer/scrub.h"

#include <algorithm>
#include <filesystem>
#include <regex>

#include "base/text.h"
#include "formats/facts.h"

namespace torchrepro::minimizer {

namespace {

// An error that the job raised may hold any text, such as a file's name or a sample.
std::string shareable_error(const Capture& capture, const std::string& error) {
  const auto line = first_line(error);
  const size_t colon = line.find(": ");
  if (colon == std::string::npos) return without_paths(line);
  size_t start = std::min(find_error_phrase(line, ErrorKind::kDeviceFault),
                          find_error_phrase(line, kind_of_error(line)));
  for (const auto& op : capture.ops) {
    const auto own = first_line(op.error);
    if (const size_t at = line.find(own); !own.empty() && at < start)
      return without_paths(line.substr(0, colon)) + ": " + without_paths(own);
  }
  if (start <= colon) return without_paths(line);
  return without_paths(line.substr(0, colon)) + ": " +
         (start < line.size() ? without_paths(line.substr(start)) : "...");
}

}  // namespace

std::string without_paths(std::string_view text) {
  static const std::regex source_file(R"re("[^"]*/([\w.-]+\.(cpp|cc|cu|cuh|h|hpp))")re");
  // A quoted text with a separator; a word that starts as a path does, has two separators, or has
  // one and then an extension. "1/2" and "and/or" are none of these.
  static const std::regex path(
      R"((^|[\s=(\[])['"`][^'"`]*[/\\]|(^|[\s=(\[:,<])(~\w*|\.\.?|[A-Za-z]:)?[/\\]\S|)"
      R"((^|\s)\S*[/\\]\S*([/\\]|\.[A-Za-z]))");
  auto line = std::regex_replace(std::string(text.substr(0, 1000)), source_file, R"("$1")");
  std::smatch found;
  if (!std::regex_search(line, found, path)) return line;
  return line.substr(0, found.position()) + (found.position() > 0 ? " <path>" : "<path>");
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
    if (std::ranges::count(kErrors, key) > 0) clean.facts[key] = shareable_error(capture, value);
  }
  clean.frames.clear();
  clean.collectives.clear();
  clean.loaders.clear();
  clean.losses.clear();
  clean.findings = {};
  for (auto& run : clean.graph_runs) run.frame = 0;
  for (auto& storage : clean.storages)
    storage = {storage.device, storage.alignment, storage.weight};
  for (auto& op : clean.ops) {
    const Frame* source = source_of(capture, op);
    if (source != nullptr) {
      clean.frames.push_back(
          {.file = std::filesystem::path(source->file).filename(), .line = source->line});
    }
    op.frame = source != nullptr ? clean.frames.size() : 0;
    op.forward_frame = op.forward_frame != 0 ? op.frame : 0;
    for (auto& tensor : op.batch) {
      tensor.field.clear();
      tensor.loader = 0;
    }
    op.error = without_paths(first_line(op.error));
    for (auto& argument : op.arguments) {
      if (auto* text = argument.as<std::string>()) *text = without_paths(*text);
    }
  }
  return clean;
}

}  // namespace torchrepro::minimizer
