#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

// Owns the files and folders that the Collector writes for a process that seems to hang, and
// removes them again if the process turns out to be healthy. See collector_hangs.cpp.
namespace torchrepro::collector {

// The folders that were created only to hold provisional captures. The destructor removes the empty
// ones, so that a healthy run leaves nothing behind.
class ProvisionalFolders {
 public:
  // Construct this object before the first capture is written into the folder.
  explicit ProvisionalFolders(const std::filesystem::path& folder);
  ProvisionalFolders(const ProvisionalFolders&) = delete;
  ProvisionalFolders& operator=(const ProvisionalFolders&) = delete;
  ~ProvisionalFolders();

 private:
  std::vector<std::filesystem::path> missing_;  // The innermost folder comes first.
};

// The file of a capture that may turn out to be unnecessary. The destructor removes the file unless
// `keep` was called. If `record` is killed, no destructor runs and the file stays.
class ProvisionalCapture {
 public:
  ProvisionalCapture(std::filesystem::path path, uint64_t pending_error,
                     std::shared_ptr<ProvisionalFolders> folders)
      : folders_(std::move(folders)), path_(std::move(path)), pending_error_(pending_error) {}
  ProvisionalCapture(const ProvisionalCapture&) = delete;
  ProvisionalCapture& operator=(const ProvisionalCapture&) = delete;
  ~ProvisionalCapture();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // Returns the id of the pending error that the capture shows, or 0.
  [[nodiscard]] uint64_t pending_error() const { return pending_error_; }
  void keep() { is_kept_ = true; }

 private:
  std::shared_ptr<ProvisionalFolders> folders_;
  std::filesystem::path path_;
  uint64_t pending_error_;
  bool is_kept_ = false;
};

}  // namespace torchrepro::collector
