#include "formats/file/attachments.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/debug_log.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/file/archives.h"
#include "formats/file/container.h"
#include "formats/file/reader.h"

namespace torchrepro {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCaptureStart(container::kMagic.data(), 4);
constexpr size_t kMostCaptures = 512;  // Each capture keeps a file open.
constexpr int kDeepestFolder = 2;
constexpr const char* kDamagedArchive =
    "its archive is cut short, damaged or encrypted. Copy it again, or unpack it first.";

std::string cannot_read(const std::string& name, const std::string& cause) {
  return fmt::format("cannot read {}: {}", printable(name), cause);
}

std::string start_of(const fs::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string start(kArchiveSignatureSize, '\0');
  start.resize(std::max<ssize_t>(::pread(file.get(), start.data(), start.size(), 0), 0));
  return start;
}

// A capture that was truncated within its magic number is recognised by its extension.
bool is_meant_as_capture(const fs::path& path, std::string_view start) {
  return start.starts_with(kCaptureStart) ||
         (path.extension() == ".repro" && kCaptureStart.starts_with(start));
}

// Half-written captures have hidden names, as do the metadata files that macOS adds to an archive.
bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

class Opener {
 public:
  explicit Opener(const Limits& limits) : limits_(limits) {}

  void add_file(const fs::path& path) {
    const auto start = start_of(path);
    if (is_archive(start)) return add_archive(path, start);
    add_or_skip(path, [&] { return read_capture(path, limits_); });
  }

  // Opens the folder's archives only if the folder has no capture, because most archives are
  // checkpoints or datasets.
  void add_folder(const fs::path& folder) {
    std::vector<fs::path> level = {folder};
    std::vector<fs::path> archives;
    for (int depth = 0; depth <= kDeepestFolder && found_.captures.empty(); ++depth) {
      std::vector<fs::path> files;
      for (const auto& parent : std::exchange(level, {})) {
        std::error_code error;
        for (const auto& entry : fs::directory_iterator(parent, error)) {
          if (is_hidden(entry.path())) continue;
          if (entry.is_directory(error) && !entry.is_symlink(error)) level.push_back(entry.path());
          if (entry.is_regular_file(error)) files.push_back(entry.path());
        }
      }
      std::ranges::sort(files);
      for (const auto& file : files) {
        const auto start = start_of(file);
        if (is_meant_as_capture(file, start)) {
          add_file(file);
        } else if (is_archive(start)) {
          archives.push_back(file);
        }
      }
    }
    if (!found_.captures.empty()) return;
    for (const auto& file : archives) add_file(file);
  }

  Attachment take() && { return std::move(found_); }

 private:
  static void require_room(size_t count, const std::string& name) {
    if (count < kMostCaptures) return;
    throw InputError(cannot_read(
        name, fmt::format("there are over {} captures. Name one of them.", kMostCaptures)));
  }

  void add_or_skip(const std::string& name, const std::function<Capture()>& read) {
    require_room(found_.captures.size(), name);
    try {
      found_.captures.push_back({name, read()});
      debug_log("read {}: {} ops", name, found_.captures.back().capture.ops.size());
    } catch (const InputError& error) {
      found_.skipped.emplace_back(error.what());
    }
  }

  struct Unpacked {
    std::string name;
    Descriptor file;  // Not open if the archive is damaged at this entry.
  };

  // Unpacks an entry into a temporary file, or returns nothing if the entry is not a capture.
  // `room` is how many more bytes the archive may unpack to. Entries that must be unpacked in order
  // to be skipped use up that room too.
  std::optional<Unpacked> unpack(const ArchiveEntry& entry, const std::string& name,
                                 int64_t& room) const {
    std::vector<char> buffer(1 << 16);
    int64_t count = entry.read(buffer);
    const std::string_view start(buffer.data(), std::max<int64_t>(count, 0));
    const bool wanted = !is_hidden(entry.path) && is_meant_as_capture(entry.path, start);
    Descriptor file = wanted ? nameless_file() : Descriptor();
    for (; count > 0 && (wanted || entry.must_unpack_to_skip); count = entry.read(buffer)) {
      room -= count;
      if (room < 0) {
        throw InputError(
            cannot_read(name, over_expansion("its archive", limits_.archive, "archive")));
      }
      if (wanted) write_fully(file.get(), std::as_bytes(std::span(buffer).first(count)));
    }
    if (count < 0 && (wanted || entry.path.empty())) return Unpacked{name};
    return wanted ? std::optional(Unpacked{name, std::move(file)}) : std::nullopt;
  }

  void add_archive(const fs::path& path, std::string_view start) {
    int64_t room = most_unpacked(static_cast<int64_t>(fs::file_size(path)), limits_.archive);
    std::multimap<ptrdiff_t, Unpacked> by_depth;
    const bool whole = for_each_archive_entry(path, start, [&](const ArchiveEntry& entry) {
      const auto name = entry.path.empty() ? path.string() : entry.path + " in " + path.string();
      require_room(by_depth.size(), name);
      if (auto unpacked = unpack(entry, name, room))
        by_depth.emplace(std::ranges::count(entry.path, '/'), std::move(*unpacked));
    });
    const size_t skipped_before = found_.skipped.size();
    const size_t captures_before = found_.captures.size();
    ptrdiff_t last_depth = 0;
    for (auto& [depth, unpacked] : by_depth) {
      if (depth > std::exchange(last_depth, depth) && found_.captures.size() > captures_before)
        break;
      Unpacked& one = unpacked;
      add_or_skip(one.name, [&] {
        if (!one.file) throw InputError(cannot_read(one.name, kDamagedArchive));
        return read_capture(std::move(one.file), one.name, limits_);
      });
    }
    if (!whole && found_.skipped.size() == skipped_before)
      found_.skipped.push_back(cannot_read(path, kDamagedArchive));
  }

  Limits limits_;
  Attachment found_;
};

}  // namespace

Attachment open_attachment(const fs::path& path, const Limits& limits) {
  Opener opener(limits);
  std::error_code ignored;
  fs::is_directory(path, ignored) ? opener.add_folder(path) : opener.add_file(path);
  auto found = std::move(opener).take();
  if (!found.captures.empty()) return found;
  throw InputError(found.skipped.empty() ? cannot_read(path, "it holds no torchrepro capture")
                                         : found.skipped.front());
}

}  // namespace torchrepro
