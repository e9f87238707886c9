#include "recorder/collector/capture_folder.h"

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include <cstdlib>

#include "base/debug_log.h"
#include "base/file.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/file/writer.h"
#include "recorder/collector/trimming.h"

namespace torchrepro::collector {

namespace fs = std::filesystem;

fs::path CaptureFolder::write_into(const fs::path& folder, const Capture& capture) const {
  fs::create_directories(folder);
  PendingFile file(folder);
  int64_t total = 0;
  for (const Op& op : capture.ops) {
    for (const Snapshot& snapshot : op.snapshots) total += snapshot.bytes.size();
  }
  const auto end_progress = c10::make_scope_exit([&] { progress_.ended(); });
  write_capture(capture, file.descriptor(),
                [&](int64_t bytes) { progress_.moved("writing the capture", bytes, total); });
  auto path =
      file.publish_beside(folder / (capture_stem(capture, capture.ops.back().step) + ".repro"));
  debug_log("wrote {}", path.string());
  return path;
}

fs::path CaptureFolder::write_what_fits(const fs::path& folder, const Capture& capture,
                                        std::vector<std::string>& warnings) const {
  try {
    return write_into(folder, capture);
  } catch (const std::system_error& error) {
    // The labels and indices alone may still fit on a disk that is nearly full.
    Capture smaller = capture;
    if (!drop_large_tensors(smaller)) throw;
    auto path = write_into(folder, smaller);
    warnings.push_back(fmt::format("large tensors were left out of the capture: {}", error.what()));
    return path;
  }
}

std::optional<fs::path> CaptureFolder::write_to_temporary_folder(
    const Capture& capture, std::vector<std::string>& warnings) const {
  std::error_code ignored;
  std::string folder = fs::temp_directory_path(ignored) / "torchrepro-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) return std::nullopt;
  try {
    return write_what_fits(folder, capture, warnings);
  } catch (const std::system_error&) {
    fs::remove(folder, ignored);
    return std::nullopt;
  }
}

std::string capture_stem(const Capture& capture, int64_t step) {
  std::string name;
  for (const char letter : fs::path(fact(capture, facts::kProgram)).stem().string().substr(0, 64)) {
    name += is_identifier({&letter, 1}) ? letter : '_';
  }
  if (name.empty() || name.starts_with('_')) name = "job";
  if (const auto job = fact(capture, facts::kJob); is_identifier(job)) name += "-job" + job;
  if (const auto rank = fact(capture, facts::kRank); is_identifier(rank)) name += "-rank" + rank;
  return fmt::format("{}-step{}", name, step);
}

fs::path closest_existing(const fs::path& path) {
  std::error_code ignored;
  fs::path existing = fs::absolute(path, ignored);
  while (!fs::exists(existing, ignored) && existing.has_relative_path())
    existing = existing.parent_path();
  return existing;
}

CaptureFolder::CaptureFolder(const fs::path& folder, ByteListener& progress)
    : progress_(progress), given_(folder) {
  std::error_code ignored;
  absolute_ = fs::absolute(folder, ignored);
}

int64_t CaptureFolder::free_bytes() const { return free_bytes_at(absolute_); }

int64_t free_bytes_at(const fs::path& path) {
  std::error_code unknown;
  const auto available = fs::space(closest_existing(path), unknown).available;
  return static_cast<int64_t>(std::min<uintmax_t>(available, INT64_MAX));
}

fs::path CaptureFolder::publish(const Capture& capture, std::vector<std::string>& warnings) const {
  // This process's working directory may have been removed and created again.
  std::error_code ignored;
  const bool has_moved = !absolute_.empty() && fs::current_path(ignored).empty();
  try {
    return write_what_fits(has_moved ? absolute_ : given_, capture, warnings);
  } catch (const std::system_error& error) {
    const auto path = write_to_temporary_folder(capture, warnings);
    if (!path) throw;
    warnings.push_back(fmt::format("the capture is in {}, since it could not be written to {}: {}",
                                   path->parent_path().string(), given_.string(),
                                   error.code().message()));
    return *path;
  }
}

}  // namespace torchrepro::collector
