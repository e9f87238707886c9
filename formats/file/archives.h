#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

// Walks the files inside a .zip, .tar, .tar.gz or .gz, for attachments.cpp. It writes nothing, and
// runs no other program.
namespace torchrepro {

// How many bytes from the start of a file is_archive needs.
constexpr size_t kArchiveSignatureSize = 262;

bool is_archive(std::string_view start);

struct ArchiveEntry {
  std::string path;  // Empty for the one file of a .gz.
  // Gives the count of bytes, 0 at the end, or less if the entry cannot be read.
  std::function<int64_t(std::span<char> into)> read;
  bool is_in_stream = false;  // It has to be unpacked to get to the next one, as in a tar.
};

// Returns false if the archive is damaged or cut short, after it has visited the entries before.
bool for_each_archive_entry(const std::filesystem::path& path, std::string_view start,
                            const std::function<void(const ArchiveEntry&)>& visit);

}  // namespace torchrepro
