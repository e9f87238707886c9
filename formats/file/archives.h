#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

// Iterates over the files inside a .zip, .tar, .tar.gz or .gz. Only attachments.cpp calls this
// code. It writes no file, and runs no other program.
namespace torchrepro {

// is_archive needs this many bytes from the start of a file.
constexpr size_t kArchiveSignatureSize = 262;

bool is_archive(std::string_view start);

struct ArchiveEntry {
  std::string path;  // The path is empty for the single file of a .gz.
  // Reads the entry's next bytes. Returns their count, 0 at the end, or a negative number if the
  // entry cannot be read.
  std::function<int64_t(std::span<char> into)> read;
  // True if the entry must be unpacked to reach the next entry, as in a tar.
  bool must_unpack_to_skip = false;
};

// Visits each file in the archive. `start` holds the archive's first bytes. If the archive is
// damaged or truncated, visits the entries before the damage and returns false.
bool for_each_archive_entry(const std::filesystem::path& path, std::string_view start,
                            const std::function<void(const ArchiveEntry&)>& visit);

}  // namespace torchrepro
