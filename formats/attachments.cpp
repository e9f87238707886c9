#include "formats/attachments.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <minizip/unzip.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "formats/container.h"
#include "formats/reader.h"

namespace torchrepro {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCaptureStart(container::kMagic.data(), 4);
constexpr std::string_view kGzipStart = "\x1f\x8b";
constexpr std::string_view kZipStart = "PK";
constexpr size_t kMostCaptures = 512;  // Each keeps a file open.
constexpr int kDeepestFolder = 2;

[[noreturn]] void fail(const std::string& name, const std::string& cause) {
  throw InputError(fmt::format("cannot read {}: {}", printable(name), cause));
}

std::string start_of(const fs::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string start(kCaptureStart.size(), '\0');
  start.resize(std::max<ssize_t>(::pread(file.get(), start.data(), start.size(), 0), 0));
  return start;
}

bool is_archive(std::string_view start) {
  return start.starts_with(kGzipStart) || start.starts_with(kZipStart);
}

Descriptor nameless_file() {
  std::string name = fs::temp_directory_path() / "torchrepro-XXXXXX";
  Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  checked(file.get(), "cannot unpack into " + fs::temp_directory_path().string());
  ::unlink(name.c_str());
  return file;
}

class Opener {
 public:
  explicit Opener(const Limits& limits) : limits_(limits) {}

  void add_file(const fs::path& path) {
    const auto start = start_of(path);
    if (!is_archive(start)) return add({path.string(), read_capture(path, limits_)});
    room_ = most_unpacked(static_cast<int64_t>(fs::file_size(path)), limits_.archive);
    start.starts_with(kGzipStart) ? add_gzip(path) : add_zip(path);
  }

  // An archive in it is opened only if no capture lies beside it.
  void add_folder(const fs::path& folder) {
    std::vector<fs::path> level = {folder};
    for (int depth = 0; depth <= kDeepestFolder && found_.empty(); ++depth) {
      std::vector<fs::path> files;
      for (const auto& parent : std::exchange(level, {})) {
        std::error_code error;
        for (const auto& entry : fs::directory_iterator(parent, error)) {
          if (entry.path().filename().string().starts_with('.')) continue;  // Perhaps half written.
          if (entry.is_directory(error) && !entry.is_symlink(error)) level.push_back(entry.path());
          if (entry.is_regular_file(error)) files.push_back(entry.path());
        }
      }
      std::ranges::sort(files);
      for (const auto& file : files) {
        if (start_of(file) == kCaptureStart) add_file(file);
      }
      for (const auto& file : found_.empty() ? files : std::vector<fs::path>()) {
        if (is_archive(start_of(file))) add_file(file);
      }
    }
  }

  std::vector<NamedCapture> take() && { return std::move(found_); }

 private:
  void add(NamedCapture capture) {
    if (found_.size() == kMostCaptures)
      fail(capture.name,
           fmt::format("there are over {} captures. Name one of them.", kMostCaptures));
    found_.push_back(std::move(capture));
  }

  // `read` gives the count of bytes, 0 at the end, or less for an error. What is no capture is
  // passed over after its first bytes.
  Descriptor unpack(const std::string& name, const std::function<int(char*, unsigned)>& read) {
    Descriptor file;
    std::vector<char> buffer(1 << 16);
    while (const int count = read(buffer.data(), buffer.size())) {
      if (count < 0) fail(name, "its archive is damaged or cut short. Copy it again.");
      if (!file && !std::string_view(buffer.data(), count).starts_with(kCaptureStart)) break;
      room_ -= count;
      if (room_ < 0) fail(name, over_expansion("its archive", limits_.archive, "archive"));
      if (!file) file = nameless_file();
      write_fully(file.get(), std::as_bytes(std::span(buffer).first(count)));
    }
    return file;
  }

  void add_gzip(const fs::path& path) {
    const std::unique_ptr<gzFile_s, int (*)(gzFile)> archive(::gzopen(path.c_str(), "rbe"),
                                                             ::gzclose);
    Descriptor file = unpack(
        path, [&](char* into, unsigned size) { return ::gzread(archive.get(), into, size); });
    if (file) add({path.string(), read_capture(std::move(file), path.string(), limits_)});
  }

  void add_zip(const fs::path& path) {
    const std::unique_ptr<void, int (*)(unzFile)> archive(::unzOpen64(path.c_str()), ::unzClose);
    if (!archive) fail(path, "it is not a whole zip file. Was the copy cut short?");
    unzFile zip = archive.get();
    for (int next = ::unzGoToFirstFile(zip); next == UNZ_OK; next = ::unzGoToNextFile(zip)) {
      std::array<char, 256> entry{};
      unz_file_info64 about{};
      ::unzGetCurrentFileInfo64(zip, &about, entry.data(), entry.size() - 1, nullptr, 0, nullptr,
                                0);
      const auto name = fmt::format("{} in {}", entry.data(), path.string());
      if ((about.flag & 1U) != 0 || ::unzOpenCurrentFile(zip) != UNZ_OK) {
        fail(name, "it is damaged, encrypted or packed by an unusual method. Unzip it first.");
      }
      Descriptor file = unpack(
          name, [&](char* into, unsigned size) { return ::unzReadCurrentFile(zip, into, size); });
      ::unzCloseCurrentFile(zip);
      if (file) add({name, read_capture(std::move(file), name, limits_)});
    }
  }

  Limits limits_;
  int64_t room_ = 0;
  std::vector<NamedCapture> found_;
};

}  // namespace

std::vector<NamedCapture> open_attachment(const fs::path& path, const Limits& limits) {
  Opener opener(limits);
  std::error_code ignored;
  fs::is_directory(path, ignored) ? opener.add_folder(path) : opener.add_file(path);
  auto found = std::move(opener).take();
  if (found.empty()) fail(path, "it holds no torchrepro capture");
  return found;
}

}  // namespace torchrepro
