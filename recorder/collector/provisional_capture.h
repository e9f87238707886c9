#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

namespace torchrepro::collector {

// The folders that were made only to hold provisional captures. The destructor removes those that
// are empty, so that a healthy run leaves nothing.
class ProvisionalFolders {
 public:
  // Call before the first capture is written into the folder.
  explicit ProvisionalFolders(const std::filesystem::path& folder);
  ProvisionalFolders(const ProvisionalFolders&) = delete;
  ProvisionalFolders& operator=(const ProvisionalFolders&) = delete;
  ~ProvisionalFolders();

 private:
  std::vector<std::filesystem::path> missing_;  // The innermost first.
};

// The file of a capture that may turn out to be needless. The destructor removes the file unless it
// has been kept, so the file also stays if `record` is killed.
class ProvisionalCapture {
 public:
  ProvisionalCapture(std::filesystem::path path, uint64_t pending_error,
                     std::shared_ptr<ProvisionalFolders> folders)
      : folders_(std::move(folders)), path_(std::move(path)), pending_error_(pending_error) {}
  ProvisionalCapture(const ProvisionalCapture&) = delete;
  ProvisionalCapture& operator=(const ProvisionalCapture&) = delete;
  ~ProvisionalCapture();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // The id of the journal's error that the capture shows, or 0.
  [[nodiscard]] uint64_t pending_error() const { return pending_error_; }
  void keep() { is_kept_ = true; }

 private:
  std::shared_ptr<ProvisionalFolders> folders_;
  std::filesystem::path path_;
  uint64_t pending_error_;
  bool is_kept_ = false;
};

}  // namespace torchrepro::collector
