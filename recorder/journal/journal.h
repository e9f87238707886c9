#pragma once

#include <deque>
#include <span>
#include <vector>

#include "recorder/journal/journal_file.h"

namespace torchrepro::recorder {

// A record's priority: as the journal fills, the earlier of these are refused first.
enum class Need : uint8_t {
  kOptional,   // Weights and batches: they leave half of the journal to the rest.
  kNormal,     // Ops and witnesses.
  kEssential,  // Records that close a window, so that its space can be reused.
};

// The writing end of a journal: two logs in a bounded number of segments. The Recording owns it,
// and writes its records under the recording's lock. The collector can read a record as soon as it
// is committed.
class Journal {
 public:
  // Throws std::system_error.
  explicit Journal(int64_t capacity);

  // Journals can take each other's capacities if these have the same size of segment.
  static int64_t segment_size_for(int64_t capacity);
  void set_capacity(int64_t capacity);
  // Gives the pages of free segments back to the system, unless they are pinned.
  void release_free_pages();

  [[nodiscard]] JournalFile& file() { return file_; }
  [[nodiscard]] int descriptor() const { return file_.descriptor(); }
  [[nodiscard]] journal::Header& header() const { return file_.header(); }
  [[nodiscard]] int64_t capacity() const { return segment_size_ * segment_count_; }
  [[nodiscard]] size_t largest_record() const { return segment_size_ - sizeof(journal::Record); }

  // The bytes that records of this need could still take.
  [[nodiscard]] int64_t room(Need need) const;

  // Both return false, and write nothing, if there is no room. An event may be of any size.
  bool define(journal::Kind kind, std::span<const std::byte> body);
  bool append(journal::Kind kind, std::span<const std::byte> body, Need need = Need::kNormal) {
    const size_t size = sizeof(journal::Record) + journal::padded(body.size());
    if (size > tail_space_.size()) [[unlikely]]
      return append_beyond_tail(kind, body, need);
    std::byte* place = put_record(tail_space_, kind, body.size());
    if (place != body.data() && !body.empty()) std::memmove(place, body.data(), body.size());
    tail_space_ = tail_space_.subspan(size);
    publish(*tail_, size);
    return true;
  }

  // Where the next event's body would go. One that is built there needs no copy, if it is appended
  // before any other event.
  [[nodiscard]] std::span<std::byte> next_body() const {
    return tail_space_.subspan(std::min(tail_space_.size(), sizeof(journal::Record)));
  }

  // The body of a new event, of `least` to `most` bytes, or an empty span. It counts at `commit`.
  std::span<std::byte> reserve(journal::Kind kind, size_t least, size_t most, Need need);
  void commit();

  // The segment that the last reservation lies in, and whether the caller has pinned it.
  [[nodiscard]] std::span<std::byte> open_segment() const { return file_.segment(events_.back()); }
  [[nodiscard]] bool is_pinned() const { return pinned_[events_.back()]; }
  void set_pinned() { pinned_[events_.back()] = true; }

  // Names the segment that the last event went into.
  [[nodiscard]] uint64_t position() const { return header().segments[events_.back()].order; }
  [[nodiscard]] int64_t bytes_written() const { return bytes_written_; }

  // From the oldest window to the last event so far.
  [[nodiscard]] journal::EventRange latest_events() const;

  // Makes `window`, whose record lies at `position`, the oldest, and frees what came before it,
  // except for the events of the header's kept errors and alarms.
  void drop_before(uint64_t window, uint64_t position);

  // The bytes that stay for those alone, and freeing the ones that none needs any more.
  [[nodiscard]] int64_t held_bytes() const { return segment_size_ * std::ssize(held_); }
  void free_unneeded();

 private:
  [[nodiscard]] int64_t spare_segments(Need need) const;
  [[nodiscard]] bool is_needed(uint32_t segment) const;
  void free(uint32_t segment);
  void map_ahead(int64_t segments);
  void fit_to_sharing_processes();
  bool append_beyond_tail(journal::Kind kind, std::span<const std::byte> body, Need need);
  bool append_in_parts(journal::Kind kind, std::span<const std::byte> body, Need need);
  std::span<std::byte> reserve_in(journal::Log log, journal::Kind kind, size_t least, size_t most,
                                  Need need);
  std::span<std::byte> begin_record(journal::Segment& segment, std::span<std::byte> space,
                                    journal::Kind kind, size_t size);

  // Returns where its body goes.
  static std::byte* put_record(std::span<std::byte> space, journal::Kind kind, size_t size) {
    new (space.data()) journal::Record{kind, static_cast<uint32_t>(size)};
    return space.data() + sizeof(journal::Record);
  }
  void publish(journal::Segment& segment, size_t size) {
    segment.used.store(segment.used.load(std::memory_order_relaxed) + size,
                       std::memory_order_release);
    bytes_written_ += static_cast<int64_t>(size);
  }

  int64_t segment_size_;
  int64_t segment_count_;  // The most that may be in use.
  int64_t asked_capacity_;
  uint32_t fitted_to_processes_ = 0;  // The header's count when segment_count_ was last fitted.
  JournalFile file_;
  std::deque<uint32_t> definitions_;
  std::deque<uint32_t> events_;
  std::vector<uint32_t> held_;
  std::vector<uint32_t> free_;  // The last freed is reused first, while its pages are resident.
  std::vector<bool> pinned_;
  // The events' last segment, and the rest of it that a record of any need may fill.
  journal::Segment* tail_ = nullptr;
  std::span<std::byte> tail_space_;
  uint64_t opened_ = 0;
  int64_t bytes_written_ = 0;
  journal::Segment* reserved_in_ = nullptr;
  uint32_t reserved_size_ = 0;
};

}  // namespace torchrepro::recorder
