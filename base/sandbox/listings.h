#pragma once

#include <memory>

#include "base/sandbox/overlay.h"

namespace torchrepro::sandbox {

// Answers getdents64 for the folders that a supervised job has changed.
//
// A listing takes several calls. Its progress is kept in the descriptor's own position, as a number
// that stands for the rest of the entries. So dup, fork and rewinddir need no bookkeeping.
class Listings {
 public:
  struct Part {
    std::string records;  // As getdents64 writes them. Empty at the end.
    int64_t position;     // To which the descriptor must be moved.
  };

  // The entries that follow this position, within `capacity` bytes. Nothing if the kernel began
  // this listing, before the folder was changed, and so must finish it.
  std::optional<Part> next(const Overlay& overlay, const Location& folder, int64_t position,
                           size_t capacity);

 private:
  struct Rest {
    std::shared_ptr<const std::vector<FolderEntry>> entries;
    size_t next = 0;
  };

  // Every file system takes a position below 2^31.
  static constexpr int64_t kEnd = 0x7000'0000;

  std::map<int64_t, Rest> unfinished_;  // By position.
  int64_t last_position_ = kEnd;
};

}  // namespace torchrepro::sandbox
