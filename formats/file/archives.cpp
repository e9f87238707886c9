#include "formats/file/archives.h"

#include <archive.h>
#include <archive_entry.h>
#include <minizip/unzip.h>

#include <array>
#include <memory>

namespace torchrepro {
namespace {

namespace fs = std::filesystem;
using Visit = std::function<void(const ArchiveEntry&)>;

constexpr std::string_view kGzipStart = "\x1f\x8b";
constexpr std::string_view kZipStart = "PK";
constexpr std::string_view kTarMagic = "ustar";

// Uses minizip, because libarchive's zip reader would need three more libraries.
bool walk_zip(const fs::path& path, const Visit& visit) {
  const std::unique_ptr<void, int (*)(unzFile)> owner(::unzOpen64(path.c_str()), ::unzClose);
  unzFile zip = owner.get();
  if (zip == nullptr) return false;
  for (int next = ::unzGoToFirstFile(zip); next == UNZ_OK; next = ::unzGoToNextFile(zip)) {
    std::array<char, 1024> name{};
    unz_file_info64 about{};
    ::unzGetCurrentFileInfo64(zip, &about, name.data(), name.size() - 1, nullptr, 0, nullptr, 0);
    const bool encrypted = (about.flag & 1U) != 0;
    const bool opened = !encrypted && ::unzOpenCurrentFile(zip) == UNZ_OK;
    visit({name.data(), [&](std::span<char> into) {
             return opened ? ::unzReadCurrentFile(zip, into.data(), into.size()) : -1;
           }});
    ::unzCloseCurrentFile(zip);
  }
  return true;
}

bool walk_tar_or_gzip(const fs::path& path, const Visit& visit) {
  const std::unique_ptr<archive, int (*)(archive*)> owner(::archive_read_new(),
                                                          ::archive_read_free);
  archive* reader = owner.get();
  // Any other status than ARCHIVE_OK means that libarchive would run the program gzip.
  if (::archive_read_support_filter_gzip(reader) != ARCHIVE_OK) return false;
  ::archive_read_support_format_tar(reader);
  ::archive_read_support_format_raw(reader);
  if (::archive_read_open_filename(reader, path.c_str(), 1 << 16) != ARCHIVE_OK) return false;
  archive_entry* entry = nullptr;
  int status = ARCHIVE_OK;
  // libarchive gives ARCHIVE_WARN for a name that it cannot convert to the locale.
  while ((status = ::archive_read_next_header(reader, &entry)) == ARCHIVE_OK ||
         status == ARCHIVE_WARN) {
    const bool bare = ::archive_format(reader) == ARCHIVE_FORMAT_RAW;
    const char* name = ::archive_entry_pathname(entry);
    if (::archive_entry_filetype(entry) != AE_IFREG) continue;
    visit({bare || name == nullptr ? "" : name,
           [&](std::span<char> into) {
             return ::archive_read_data(reader, into.data(), into.size());
           },
           /*must_unpack_to_skip=*/!bare});
    if (bare) return true;
  }
  return status == ARCHIVE_EOF;
}

}  // namespace

bool is_archive(std::string_view start) {
  return start.starts_with(kGzipStart) || start.starts_with(kZipStart) ||
         (start.size() == kArchiveSignatureSize && start.ends_with(kTarMagic));
}

bool for_each_archive_entry(const fs::path& path, std::string_view start, const Visit& visit) {
  return start.starts_with(kZipStart) ? walk_zip(path, visit) : walk_tar_or_gzip(path, visit);
}

}  // namespace torchrepro
