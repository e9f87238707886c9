#include "recorder/collector/rescue/pending_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>

namespace torchrepro::collector {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHiddenPrefix = ".torchrepro-rescue-";
constexpr const char* kLockName = ".lock";
constexpr mode_t kOwnerOnly = 0600;

// A writer locks its hidden folder's lock file, and then writes a byte into that file. So an empty
// lock file may be about to be locked, or may lie on a file system without locks.
void remove_abandoned_folders(const fs::path& parent) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(parent, ignored)) {
    if (!entry.path().filename().string().starts_with(kHiddenPrefix) || entry.is_symlink(ignored))
      continue;
    Descriptor lock(::open((entry.path() / kLockName).c_str(), O_RDWR | O_CLOEXEC));
    if (lock && ::lseek(lock.get(), 0, SEEK_END) > 0 &&
        ::flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
      lock = {};
      fs::remove_all(entry.path(), ignored);
    }
  }
}

std::string path_of_descriptor(const Descriptor& file) {
  return fmt::format("/proc/self/fd/{}", file.get());
}

void sync_folder(const fs::path& folder) {
  // Some file systems cannot do this, and the files themselves are already on the disk.
  const Descriptor descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (descriptor) ::fsync(descriptor.get());
}

}  // namespace

PendingFolder::PendingFolder(fs::path parent) : parent_(std::move(parent)) {
  fs::create_directories(parent_);
  remove_abandoned_folders(parent_);
}

PendingFolder::~PendingFolder() {
  // NFS cannot remove a folder while a file in it is open.
  files_.clear();
  lock_ = {};
  std::error_code ignored;
  if (!hidden_.empty()) fs::remove_all(hidden_, ignored);
}

const fs::path& PendingFolder::hidden_folder() {
  if (!hidden_.empty()) return hidden_;
  std::string name = parent_ / fmt::format("{}XXXXXX", kHiddenPrefix);
  checked(::mkdtemp(name.data()) != nullptr ? 0 : -1, "cannot make a folder");
  hidden_ = name;
  lock_ =
      Descriptor(::open((hidden_ / kLockName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kOwnerOnly));
  if (lock_ && ::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0)
    write_fully(lock_.get(), std::as_bytes(std::span("")));
  return hidden_;
}

int PendingFolder::add(const std::string& name) {
  File file{Descriptor(::open(parent_.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, kOwnerOnly))};
  if (!file.descriptor || ::access(path_of_descriptor(file.descriptor).c_str(), F_OK) != 0) {
    const fs::path path = hidden_folder() / name;
    file = {Descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kOwnerOnly)),
            /*has_name=*/true};
    checked(file.descriptor.get(), "cannot create " + name);
  }
  return (files_[name] = std::move(file)).descriptor.get();
}

void PendingFolder::remove(const std::string& name) {
  const auto found = files_.find(name);
  if (found == files_.end()) return;
  const bool has_name = found->second.has_name;
  files_.erase(found);
  if (has_name) fs::remove(hidden_ / name);
}

std::vector<std::string> PendingFolder::names() const {
  std::vector<std::string> names;
  names.reserve(files_.size());
  for (const auto& [name, file] : files_) names.push_back(name);
  return names;
}

fs::path PendingFolder::publish(const std::string& stem, const std::string& suffix) {
  for (const auto& [name, file] : files_)
    checked(::fsync(file.descriptor.get()), "cannot write " + name);
  for (const auto& [name, file] : files_) {
    if (file.has_name) continue;
    checked(::linkat(AT_FDCWD, path_of_descriptor(file.descriptor).c_str(), AT_FDCWD,
                     (hidden_folder() / name).c_str(), AT_SYMLINK_FOLLOW),
            "cannot name " + name);
  }
  lock_ = {};
  fs::remove(hidden_ / kLockName);
  sync_folder(hidden_);
  // `rename` replaces no folder that has files.
  for (int number = 1;; ++number) {
    fs::path path =
        parent_ / (number == 1 ? stem + suffix : fmt::format("{}-{}{}", stem, number, suffix));
    const int result = ::rename(hidden_.c_str(), path.c_str());
    if (result != 0 && (errno == ENOTEMPTY || errno == EEXIST || errno == ENOTDIR)) continue;
    checked(result, "cannot name the folder");
    hidden_.clear();
    sync_folder(parent_);
    return path;
  }
}

}  // namespace torchrepro::collector
