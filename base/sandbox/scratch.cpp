#include "base/sandbox/scratch.h"

#include <fmt/format.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/error.h"

namespace torchrepro::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSharedMemoryFolder = "/dev/shm";

// Returns the new folder's path, or an empty string if the folder cannot be created.
std::string make_private_folder(const fs::path& parent) {
  std::string path = parent / "torchrepro-XXXXXX";
  return ::mkdtemp(path.data()) != nullptr ? fs::canonical(path).string() : "";
}

// Restores each folder's permissions first, since the job may have made the folder read-only.
void remove_whatever_the_modes(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(fs::symlink_status(path, ignored))) {
    fs::permissions(path, fs::perms::owner_all, ignored);
    for (fs::directory_iterator entry(path, ignored), end; entry != end; entry.increment(ignored))
      remove_whatever_the_modes(entry->path());
  }
  fs::remove(path, ignored);
}

}  // namespace

bool is_within(const std::string& path, const std::string& folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

Scratch::Scratch() {
  std::error_code unusable;
  fs::path parent = fs::temp_directory_path(unusable);
  if (unusable) parent = "/tmp";
  on_disk_ = make_private_folder(parent);
  if (on_disk_.empty()) {
    throw InputError(
        fmt::format("cannot make a folder in {} for the files that the job writes: {}. Set TMPDIR",
                    parent.string(), std::strerror(errno)));
  }
  in_memory_ = make_private_folder(kSharedMemoryFolder);
}

Scratch::~Scratch() {
  remove_whatever_the_modes(on_disk_);
  if (!in_memory_.empty()) remove_whatever_the_modes(in_memory_);
}

bool Scratch::contains(const std::string& path) const {
  return is_within(path, on_disk_) || (!in_memory_.empty() && is_within(path, in_memory_));
}

bool Scratch::lies_directly_in(const std::string& folder) const {
  return fs::path(on_disk_).parent_path() == folder ||
         (!in_memory_.empty() && fs::path(in_memory_).parent_path() == folder);
}

const std::string& Scratch::folder_for(const std::string& name) const {
  return !in_memory_.empty() && is_within(name, kSharedMemoryFolder) ? in_memory_ : on_disk_;
}

std::string Scratch::mirror_path(const std::string& name) {
  // A file that the job has renamed still occupies its old path here. A new subfolder has no such
  // conflict.
  for (bool is_new_tree = false;; is_new_tree = true, ++mirror_) {
    const fs::path path = fmt::format("{}/{}{}", folder_for(name), mirror_, name);
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    if (!error && fs::symlink_status(path, error).type() == fs::file_type::not_found) return path;
    if (is_new_tree) throw std::system_error(error);
  }
}

std::optional<std::string> Scratch::mirrored_name(const std::string& path) const {
  if (!contains(path)) return std::nullopt;
  const size_t tree = (is_within(path, on_disk_) ? on_disk_ : in_memory_).size() + 1;
  if (tree >= path.size()) return std::nullopt;
  const size_t name = path.find('/', tree);
  return name == std::string::npos ? "/" : path.substr(name);
}

std::string Scratch::single_use_path(const std::string& name) {
  return fmt::format("{}/s{}", folder_for(name), single_uses_++);
}

}  // namespace torchrepro::sandbox
