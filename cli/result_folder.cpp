#include "cli/result_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "formats/file/reader.h"
#include "formats/file/writer.h"
#include "formats/shrunk_facts.h"
#include "replayer/report/minimize_output.h"

namespace torchrepro::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kShrunkCapture = "min.repro";
constexpr const char* kResultFiles[] = {"repro.py", "repro.cpp", "report.md", kShrunkCapture};

std::string hash_of_text(const std::string& text) {
  return fmt::format("{:016x}", std::hash<std::string>()(text));
}

// The facts identify a capture, since they include the run, the rank and the time of the failure.
std::string hash_of_capture(const Capture& capture) {
  std::string identity = std::to_string(capture.ops.size());
  for (const auto& [key, value] : capture.facts) identity += fmt::format("\n{}={}", key, value);
  return hash_of_text(identity);
}

std::string key_for_hash_of(const std::string& file) {
  return std::string(facts::kHashOfFile) + file;
}

// A symbolic link takes its name even if its target is gone.
bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_file_and_no_link(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(fs::symlink_status(path, ignored));
}

// Returns the facts of the folder's min.repro, or no facts if that file is missing or unreadable.
Facts facts_of_earlier_result(const fs::path& folder) {
  try {
    return is_file_and_no_link(folder / kShrunkCapture)
               ? read_capture(folder / kShrunkCapture).facts
               : Facts();
  } catch (const InputError&) {
    return {};
  }
}

// Only the suffixes of captures and archives are dropped, so "lr0.1" and "lr0.2" stay apart.
fs::path default_folder(const std::string& source_path) {
  constexpr std::string_view kSuffixes[] = {".repro", ".zip", ".tar", ".gz", ".tgz"};
  fs::path path = fs::path(source_path).lexically_normal();
  if (path.filename() == "." || path.filename() == "..") return path / "torchrepro-min";
  if (!path.has_filename()) path = path.parent_path();
  while (!fs::is_directory(source_path) &&
         std::ranges::count(kSuffixes, path.extension().string()) > 0) {
    path.replace_extension();
  }
  return path += "-min";
}

void require_writable(const fs::path& folder) {
  fs::path existing = folder;
  while (!is_taken(existing) && existing != folder_of(existing)) existing = folder_of(existing);
  if (::access((existing / ".").c_str(), W_OK | X_OK) == 0) return;
  const char* reason = std::strerror(errno);
  throw InputError(fmt::format("cannot write the results in {}: {}. Name another folder with -o.",
                               printable(folder.string()), reason));
}

}  // namespace

ResultFolder::ResultFolder(const Capture& source, const std::string& source_path,
                           const std::string& asked)
    : source_hash_(hash_of_capture(source)),
      path_(asked.empty() ? default_folder(source_path) : fs::path(asked)),
      fallback_(asked.empty() ? path_ : path_ / "torchrepro-min") {
  if (!asked.empty()) require_writable(path_);
  if (!is_available(path_)) move_to_available_folder();
  require_writable(path_);
}

bool ResultFolder::is_available(const fs::path& folder) const {
  if (std::error_code ignored; is_taken(folder) && !fs::is_directory(folder, ignored)) return false;
  Facts earlier = facts_of_earlier_result(folder);
  const bool is_of_this_capture = earlier[std::string(facts::kShrunkFrom)] == source_hash_;
  return std::ranges::all_of(kResultFiles, [&](const std::string& name) {
    if (!is_taken(folder / name)) return true;
    if (!is_of_this_capture || !is_file_and_no_link(folder / name)) return false;
    if (name == kShrunkCapture) return true;
    const Descriptor file(::open((folder / name).c_str(), O_RDONLY | O_CLOEXEC));
    return file && hash_of_text(read_whole(file.get())) == earlier[key_for_hash_of(name)];
  });
}

void ResultFolder::move_to_available_folder() {
  fs::path next = fallback_;
  for (int number = 2; next == path_ || !is_available(next); ++number)
    next = fmt::format("{}-{}", fallback_.string(), number);
  std::fputs(describe_folder_change(path_, next).c_str(), stderr);
  path_ = std::move(next);
}

void ResultFolder::write(Capture shrunk, const std::map<std::string, std::string>& texts) {
  // The folder may have changed during the search, and another `minimize` may want it too.
  Descriptor locked;
  while (true) {
    std::error_code error;
    if (fs::create_directories(path_, error); error && is_available(path_))
      throw std::system_error(error, "cannot create " + path_.string());
    locked = Descriptor(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    // The result is ignored: even without the lock, publish_beside overwrites no file.
    ::flock(locked.get(), LOCK_EX);
    if (is_available(path_)) break;
    move_to_available_folder();
  }
  // The new files are written completely before the earlier files are removed.
  std::map<std::string, PendingFile> files;
  const auto new_file = [&](const std::string& name) {
    return files.try_emplace(name, path_).first->second.descriptor();
  };
  shrunk.facts[std::string(facts::kShrunkFrom)] = source_hash_;
  for (const auto& [name, text] : texts) {
    write_fully(new_file(name), std::as_bytes(std::span(text)));
    shrunk.facts[key_for_hash_of(name)] = hash_of_text(text);
  }
  write_capture(shrunk, new_file(kShrunkCapture));
  for (const char* name : kResultFiles) fs::remove(path_ / name);
  for (auto& [name, file] : files) file.publish_beside(path_ / name);
}

}  // namespace torchrepro::cli
