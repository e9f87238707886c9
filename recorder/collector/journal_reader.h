#pragma once

#include <cstring>
#include <deque>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/trace.h"
#include "recorder/journal/journal_layout.h"

// Reads a recorded process's journal, in the collector's process, through a mapping of its memfd.
// Reads are bounds-checked, and throw std::runtime_error if the journal is damaged.
namespace torchrepro::collector {

// Throws unless `holds`. A job that corrupts its memory may corrupt its journal too.
inline void require_intact(bool holds) {
  if (!holds) throw std::runtime_error("its journal is damaged");
}

// Reads the body of one record from front to back.
class Cursor {
 public:
  explicit Cursor(std::span<const std::byte> bytes) : rest_(bytes) {}

  std::span<const std::byte> take(size_t size) {
    require_intact(size <= rest_.size());
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }

  template <typename Value>
  Value get() {
    Value value;
    std::memcpy(static_cast<void*>(&value), take(sizeof value).data(), sizeof value);
    return value;
  }

  std::string text() {
    const auto bytes = take(get<uint32_t>());
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  std::vector<int64_t> integers(size_t count) {
    std::vector<int64_t> values;
    for (Cursor items(take(count * sizeof(int64_t))); !items.done();) {
      values.push_back(items.get<int64_t>());
    }
    return values;
  }

  [[nodiscard]] bool done() const { return rest_.empty(); }
  [[nodiscard]] std::span<const std::byte> rest() const { return rest_; }

 private:
  std::span<const std::byte> rest_;
};

// One record of a journal.
struct Entry {
  journal::Kind kind;
  std::span<const std::byte> body;
};

// The reading end of another process's journal. Entries are valid as long as the reader lives.
class JournalReader {
 public:
  explicit JournalReader(Descriptor file);
  JournalReader(const JournalReader&) = delete;
  JournalReader& operator=(const JournalReader&) = delete;
  ~JournalReader();

  [[nodiscard]] const journal::Header& header() const {
    return *reinterpret_cast<const journal::Header*>(mappings_.front().data());
  }

  [[nodiscard]] int64_t resident_bytes() const;
  // Returns the most bytes that the journal may hold, which `--memory` sets.
  [[nodiscard]] int64_t capacity() const;

  // Returns a number that changes whenever the process adds an event to its journal.
  [[nodiscard]] uint64_t progress() const;

  // Returns whether the latest events contain a fence that the device has not yet reached.
  [[nodiscard]] bool has_unfinished_device_work() const;

  // Returns the records of a log. While the process runs, only the definitions and the events of a
  // pending error or a capture request are safe from being overwritten.
  [[nodiscard]] std::vector<Entry> entries(journal::Log log,
                                           const journal::EventRange& range = {}) const;

  [[nodiscard]] journal::EventRange latest_events() const {
    return {header().first_window, header().first_position};
  }

  // Returns copies of the pending errors, the oldest first.
  [[nodiscard]] std::vector<journal::PendingError> pending_errors() const;

  // Marks one of the header's capture requests as written, so that the process can reuse the space
  // of its events.
  void mark_written(const journal::CaptureRequest& request) const;

  // See Header::sharing_processes.
  void set_sharing_processes(uint32_t count) const;

  // Returns the collectives in the order of the calls. Their frames are ids in the journal, and not
  // yet numbers in a capture.
  [[nodiscard]] std::vector<Collective> collectives() const;

 private:
  std::span<const std::byte> map(size_t size) const;
  void write_field(const void* field, std::span<const std::byte> value) const;
  std::vector<Entry> with_parts_joined(const std::vector<Entry>& entries) const;

  Descriptor file_;
  // Each mapping starts at the header, and is longer than the previous mapping.
  mutable std::vector<std::span<std::byte>> mappings_;
  mutable std::deque<Bytes> joined_;
};

// Returns the events of a range that a capture needs. They start at the oldest window that the
// device had not completed, or else at the last window. One earlier window is included if that
// window has few ops or began at a size limit. With `all`, no window is left out.
std::vector<Entry> events_to_keep(const JournalReader& journal, const journal::EventRange& range,
                                  bool all);

}  // namespace torchrepro::collector
