#include "recorder/harvest/journal_reader.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

namespace torchrepro::harvest {
namespace {

using journal::Kind;

constexpr int64_t kFewOps = 16;

struct WindowSummary {
  size_t first_entry;
  journal::Cut cut;
  int64_t ops = 0;
  bool passed = true;
};

std::vector<WindowSummary> summarise(const std::vector<Entry>& events, uint64_t first_window) {
  std::vector<WindowSummary> windows;
  for (size_t i = 0; i < events.size(); ++i) {
    Cursor body(events[i].body);
    if (events[i].kind == Kind::kWindow) {
      const auto window = body.get<journal::Window>();
      if (window.id >= first_window) windows.push_back({i, window.cut});
    } else if (!windows.empty() && events[i].kind == Kind::kBegin) {
      ++windows.back().ops;
    } else if (!windows.empty() && events[i].kind == Kind::kMark) {
      windows.back().passed &= body.get<journal::Mark>().word == journal::kMark;
    }
  }
  return windows;
}

}  // namespace

JournalReader::JournalReader(const Descriptor& file) {
  struct stat status{};
  checked(::fstat(file.get(), &status), "cannot open its journal");
  const auto size = static_cast<size_t>(status.st_size);
  require_intact(size >= sizeof(journal::Header));
  void* memory = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  checked(memory == MAP_FAILED ? -1 : 0, "cannot map its journal");
  memory_ = {static_cast<std::byte*>(memory), size};
}

JournalReader::~JournalReader() { ::munmap(memory_.data(), memory_.size()); }

std::vector<Entry> JournalReader::entries(journal::Log log) const {
  if (header().magic != journal::kMagic) {
    throw std::runtime_error("its journal is damaged, or was written by another torchrepro");
  }
  const uint64_t count = header().segment_count;
  const uint64_t size = header().segment_size;
  const auto space = memory_.subspan(sizeof(journal::Header));
  require_intact(count > 0 && count <= journal::kMostSegments && size <= space.size() / count);

  std::vector<std::pair<uint64_t, size_t>> in_order;
  for (size_t i = 0; i < count; ++i) {
    const auto& segment = header().segments[i];
    if (segment.order != 0 && segment.log == log) in_order.emplace_back(segment.order, i);
  }
  std::ranges::sort(in_order);

  std::vector<Entry> entries;
  for (const auto& [order, index] : in_order) {
    const uint32_t used = header().segments[index].used;
    require_intact(used <= size);
    for (Cursor cursor(space.subspan(index * size, used)); !cursor.done();) {
      const auto record = cursor.get<journal::Record>();
      entries.push_back(
          {record.kind, cursor.take(journal::padded(record.size)).first(record.size)});
    }
  }
  return entries;
}

std::vector<Entry> events_to_keep(const JournalReader& journal, bool one_more) {
  const auto events = journal.entries(journal::Log::kEvents);
  const auto windows = summarise(events, journal.header().first_window);
  if (windows.empty()) return {};
  size_t first = std::ranges::find(windows, false, &WindowSummary::passed) - windows.begin();
  first = std::min(first, windows.size() - 1);
  if (first > 0 &&
      (one_more || windows[first].ops < kFewOps || windows[first].cut == journal::Cut::kSize)) {
    --first;
  }
  return {events.begin() + static_cast<ptrdiff_t>(windows[first].first_entry), events.end()};
}

}  // namespace torchrepro::harvest
