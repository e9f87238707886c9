#include "recorder/collector/journal_reader.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace torchrepro::collector {
namespace {

using journal::Kind;

constexpr int64_t kFewOps = 16;

struct WindowSummary {
  size_t first_entry;
  journal::Cut cut;
  int64_t ops = 0;
  bool is_completed = true;
};

struct stat status_of(const Descriptor& file) {
  struct stat status{};
  checked(::fstat(file.get(), &status), "cannot open its journal");
  return status;
}

std::vector<WindowSummary> summarise(const std::vector<Entry>& events, uint64_t first_window) {
  std::vector<WindowSummary> windows;
  for (size_t i = 0; i < events.size(); ++i) {
    Cursor body(events[i].body);
    if (events[i].kind == Kind::kWindow) {
      const auto window = body.get<journal::Window>();
      if (window.id >= first_window) windows.push_back({i, window.cut});
    } else if (!windows.empty() && events[i].kind == Kind::kBegin) {
      ++windows.back().ops;
    } else if (!windows.empty() && events[i].kind == Kind::kFence) {
      windows.back().is_completed &= body.get<journal::Fence>().word == journal::kFence;
    }
  }
  return windows;
}

}  // namespace

JournalReader::JournalReader(Descriptor file) : file_(std::move(file)) {
  map(journal::kHeaderBytes);
}

JournalReader::~JournalReader() {
  for (const auto memory : mappings_) ::munmap(memory.data(), memory.size());
}

// Maps only as much as is read, because this process has the same limit on address space as the
// job.
std::span<const std::byte> JournalReader::map(size_t size) const {
  if (mappings_.empty() || mappings_.back().size() < size) {
    require_intact(std::cmp_less_equal(size, status_of(file_).st_size));
    void* memory = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file_.get(), 0);
    checked(memory == MAP_FAILED ? -1 : 0, "cannot map its journal");
    mappings_.emplace_back(static_cast<std::byte*>(memory), size);
  }
  return mappings_.back();
}

int64_t JournalReader::resident_bytes() const { return status_of(file_).st_blocks * 512; }

int64_t JournalReader::capacity() const {
  return status_of(file_).st_size - static_cast<int64_t>(journal::kHeaderBytes);
}

std::vector<Entry> JournalReader::entries(journal::Log log,
                                          const journal::EventRange& range) const {
  if (header().magic != journal::kMagic) {
    throw std::runtime_error("its journal is damaged, or was written by another torchrepro");
  }
  const uint64_t count = header().segment_count;
  const uint64_t size = header().segment_size;
  require_intact(count > 0 && count <= journal::kMostSegments && size <= UINT32_MAX);
  const auto space = map(journal::kHeaderBytes + count * size).subspan(journal::kHeaderBytes);

  std::vector<std::pair<uint64_t, size_t>> in_order;
  for (size_t i = 0; i < count; ++i) {
    const uint64_t order = header().segments[i].order;
    if (order != 0 && header().segments[i].log == log && range.first_position <= order &&
        order <= range.last_position) {
      in_order.emplace_back(order, i);
    }
  }
  std::ranges::sort(in_order);

  std::vector<Entry> entries;
  for (const auto& [order, index] : in_order) {
    const uint32_t used =
        order == range.last_position ? range.last_used : header().segments[index].used.load();
    require_intact(used <= size);
    for (Cursor cursor(space.subspan(index * size, used)); !cursor.done();) {
      const auto record = cursor.get<journal::Record>();
      entries.push_back(
          {record.kind, cursor.take(journal::padded(record.size)).first(record.size)});
    }
  }
  return with_parts_joined(entries);
}

std::vector<Entry> JournalReader::with_parts_joined(const std::vector<Entry>& entries) const {
  std::vector<Entry> whole;
  std::optional<journal::Record> large;
  for (const auto& [kind, body] : entries) {
    if (kind == Kind::kLarge) {
      large = Cursor(body).get<journal::Record>();
      joined_.emplace_back();
    } else if (kind != Kind::kPart) {
      whole.push_back({kind, body});
    } else if (large) {
      joined_.back().insert(joined_.back().end(), body.begin(), body.end());
      if (joined_.back().size() == large->size) whole.push_back({large->kind, joined_.back()});
    }
  }
  return whole;
}

std::vector<journal::PendingError> JournalReader::pending_errors() const {
  std::vector<journal::PendingError> errors;
  for (const auto& entry : header().pending_errors) {
    const uint64_t id = __atomic_load_n(&entry.id, __ATOMIC_ACQUIRE);
    const journal::PendingError copy = entry;
    if (id != 0 && id == __atomic_load_n(&entry.id, __ATOMIC_SEQ_CST)) errors.push_back(copy);
  }
  std::ranges::sort(errors, {}, &journal::PendingError::id);
  return errors;
}

// Writes through the descriptor. The mapping is read-only, so that a stray write in the collector
// cannot change the job's memory.
void JournalReader::write_field(const void* field, std::span<const std::byte> value) const {
  const auto at = static_cast<const std::byte*>(field) - mappings_.front().data();
  checked(::pwrite(file_.get(), value.data(), value.size(), at), "cannot write to its journal");
}

void JournalReader::mark_written(const journal::CaptureRequest& request) const {
  constexpr auto kWritten = journal::CaptureRequest::State::kWritten;
  write_field(&request.state, std::as_bytes(std::span(&kWritten, 1)));
}

void JournalReader::set_sharing_processes(uint32_t count) const {
  if (header().sharing_processes != count)
    write_field(&header().sharing_processes, std::as_bytes(std::span(&count, 1)));
}

uint64_t JournalReader::progress() const {
  const auto count = std::min<uint64_t>(header().segment_count, journal::kMostSegments);
  uint64_t latest = 0;
  for (const auto& segment : std::span(header().segments).first(count)) {
    if (segment.log == journal::Log::kEvents)
      latest = std::max(latest, segment.order << 32 | segment.used);
  }
  return latest;
}

bool JournalReader::has_unfinished_device_work() const {
  const auto range = latest_events();
  return !std::ranges::all_of(summarise(entries(journal::Log::kEvents, range), range.first_window),
                              &WindowSummary::is_completed);
}

std::vector<Collective> JournalReader::collectives() const {
  const uint32_t count = header().group_count;
  require_intact(count <= header().groups.size());
  std::map<uint64_t, Collective> by_sequence;
  for (const auto& group : std::span(header().groups).first(count)) {
    for (const auto& call : group.calls) {
      if (call.number == 0) continue;
      require_intact(call.dims <= call.sizes.size() && dtype_from_code(call.dtype).has_value());
      by_sequence[call.sequence] = {journal::text_of(group.name),
                                    group.size,
                                    call.number,
                                    journal::text_of(call.name),
                                    call.frame,
                                    call.step,
                                    call.tensors,
                                    static_cast<DType>(call.dtype),
                                    {call.sizes.begin(), call.sizes.begin() + call.dims},
                                    call.elements};
    }
  }
  std::vector<Collective> calls;
  calls.reserve(by_sequence.size());
  for (auto& [sequence, call] : by_sequence) calls.push_back(std::move(call));
  return calls;
}

std::vector<Entry> events_to_keep(const JournalReader& journal, const journal::EventRange& range,
                                  bool all) {
  const auto events = journal.entries(journal::Log::kEvents, range);
  const auto windows = summarise(events, range.first_window);
  if (windows.empty()) return {};
  size_t first = std::ranges::find(windows, false, &WindowSummary::is_completed) - windows.begin();
  first = all ? 0 : std::min(first, windows.size() - 1);
  if (first > 0 && (windows[first].ops < kFewOps || windows[first].cut == journal::Cut::kSize)) {
    --first;
  }
  return {events.begin() + static_cast<ptrdiff_t>(windows[first].first_entry), events.end()};
}

}  // namespace torchrepro::collector
