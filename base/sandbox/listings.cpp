#include "base/sandbox/listings.h"

#include <dirent.h>

#include <cstddef>
#include <cstring>

namespace torchrepro::sandbox {
namespace {

std::string directory_record(const FolderEntry& entry, int64_t position) {
  constexpr size_t kHeaderBytes = offsetof(dirent64, d_name);
  constexpr size_t kAlignment = alignof(dirent64);
  std::string record((kHeaderBytes + entry.name.size() + kAlignment) / kAlignment * kAlignment, 0);
  const dirent64 header{entry.inode, position, static_cast<uint16_t>(record.size()), entry.type};
  std::memcpy(record.data(), &header, kHeaderBytes);
  entry.name.copy(record.data() + kHeaderBytes, entry.name.size());
  return record;
}

}  // namespace

std::optional<Listings::Part> Listings::next(const Overlay& overlay, const Location& folder,
                                             int64_t position, size_t capacity) {
  if (position == kEnd) return Part{"", kEnd};
  Rest rest;
  if (position == 0) {
    auto entries = overlay.list(folder);
    const auto status = folder.status();
    const uint64_t inode = status ? status->st_ino : 1;
    entries.insert(entries.begin(), {{".", inode, DT_DIR}, {"..", inode, DT_DIR}});
    rest.entries = std::make_shared<const std::vector<FolderEntry>>(std::move(entries));
  } else if (auto found = unfinished_.extract(position)) {
    rest = std::move(found.mapped());
  } else {
    return std::nullopt;
  }
  Part part{"", ++last_position_};
  for (; rest.next < rest.entries->size(); ++rest.next) {
    const auto record = directory_record((*rest.entries)[rest.next], part.position);
    if (part.records.size() + record.size() > capacity) {
      if (part.records.empty()) fail_call(EINVAL);
      unfinished_[part.position] = std::move(rest);
      return part;
    }
    part.records += record;
  }
  part.position = kEnd;
  return part;
}

}  // namespace torchrepro::sandbox
