#pragma once

#include <memory>

#include "base/sandbox/overlay.h"

namespace torchrepro::sandbox {

// Emulates getdents64, in the supervisor, for the folders that a supervised job has changed.
//
// A listing takes several calls. Its progress is kept in the descriptor's file position, as a
// number that identifies the remaining entries. So dup, fork and rewinddir need no bookkeeping.
class Listings {
 public:
  struct Part {
    std::string records;  // The entries in the format of getdents64. Empty at the listing's end.
    int64_t position;     // The position to which the descriptor must be moved.
  };

  // Returns the entries that follow this position, up to `capacity` bytes. Returns nothing if the
  // kernel began this listing before the folder was changed, in which case the kernel must finish
  // it.
  std::optional<Part> next(const Overlay& overlay, const Location& folder, int64_t position,
                           size_t capacity);

 private:
  struct Rest {
    std::shared_ptr<const std::vector<FolderEntry>> entries;
    size_t next = 0;
  };

  // The position that marks the end of a listing. Every file system accepts a position below 2^31.
  static constexpr int64_t kEnd = 0x7000'0000;

  std::map<int64_t, Rest> unfinished_;  // The key is the descriptor's position.
  int64_t last_position_ = kEnd;
};

}  // namespace torchrepro::sandbox
