#pragma once

#include <deque>
#include <span>
#include <vector>

#include "recorder/journal/journal_file.h"

namespace torchrepro::recorder {

// A record's priority. As the journal fills, it rejects the lower priorities first.
enum class Need : uint8_t {
  kOptional,   // Weights and batches. They leave half of the journal to the other records.
  kNormal,     // Ops and checked operands.
  kEssential,  // Records that close a window, so that its space can be reused.
};

// The writing end of a journal: a log of definitions and a log of events, in a bounded number of
// segments (see journal_layout.h). The Recording owns the journal, and writes to it under the
// recording's lock. The collector can read a record as soon as the record is committed.
class Journal {
 public:
  // Throws std::system_error if the memory cannot be created or mapped.
  explicit Journal(int64_t capacity);

  // Returns the segment size of a journal of this capacity. A journal keeps its segment size when
  // its capacity changes, so it is reused only for capacities with the same segment size.
  static int64_t segment_size_for(int64_t capacity);
  void set_capacity(int64_t capacity);
  // Returns the pages of free segments to the system, except for pinned segments.
  void release_free_pages();

  [[nodiscard]] JournalFile& file() { return file_; }
  [[nodiscard]] int descriptor() const { return file_.descriptor(); }
  [[nodiscard]] journal::Header& header() const { return file_.header(); }
  [[nodiscard]] int64_t capacity() const { return segment_size_ * segment_count_; }
  [[nodiscard]] size_t largest_record() const { return segment_size_ - sizeof(journal::Record); }

  // Returns how many more bytes the records of this priority could take.
  [[nodiscard]] int64_t room(Need need) const;

  // Add a record to the definitions or to the events, and return false if there is no room for it.
  // An event may be larger than a segment.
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

  // Returns the place of the next event's body. A body that is built there needs no copy, provided
  // that it is appended before any other event.
  [[nodiscard]] std::span<std::byte> next_body() const {
    return tail_space_.subspan(std::min(tail_space_.size(), sizeof(journal::Record)));
  }

  // Begins an event, and returns its body of `least` to `most` bytes, or an empty span if there is
  // no room. The collector sees the event only after `commit`.
  std::span<std::byte> reserve(journal::Kind kind, size_t least, size_t most, Need need);
  void commit();

  // Returns the newest segment of events, which holds the last reservation. The DeviceQueue pins
  // the segment, and the journal remembers which segments are pinned.
  [[nodiscard]] std::span<std::byte> open_segment() const { return file_.segment(events_.back()); }
  [[nodiscard]] bool is_pinned() const { return pinned_[events_.back()]; }
  void set_pinned() { pinned_[events_.back()] = true; }

  // Returns the position of the newest segment of events. See journal::EventRange.
  [[nodiscard]] uint64_t position() const { return header().segments[events_.back()].order; }
  [[nodiscard]] int64_t bytes_written() const { return bytes_written_; }

  // Returns the range from the oldest retained window to the last event so far.
  [[nodiscard]] journal::EventRange latest_events() const;

  // Makes `window`, whose record lies at `position`, the oldest window. Frees the segments before
  // that position, except segments that a pending error or a capture request needs.
  void drop_before(uint64_t window, uint64_t position);

  // Returns the size of the segments that stay only for pending errors and capture requests.
  [[nodiscard]] int64_t held_bytes() const { return segment_size_ * std::ssize(held_); }
  // Frees each held segment that no pending error or capture request needs any more.
  void free_unneeded();

 private:
  [[nodiscard]] int64_t spare_segments(Need need) const;
  [[nodiscard]] bool is_needed(uint32_t segment) const;
  uint32_t take_free_segment(journal::Log log);
  void free(uint32_t segment);
  void map_ahead(int64_t segments);
  void fit_to_sharing_processes();
  bool append_beyond_tail(journal::Kind kind, std::span<const std::byte> body, Need need);
  bool append_in_parts(journal::Kind kind, std::span<const std::byte> body, Need need);
  std::span<std::byte> reserve_in(journal::Log log, journal::Kind kind, size_t least, size_t most,
                                  Need need);
  std::span<std::byte> begin_record(journal::Segment& segment, std::span<std::byte> space,
                                    journal::Kind kind, size_t size);

  // Writes a record's header at the start of `space`, and returns the place of the record's body.
  static std::byte* put_record(std::span<std::byte> space, journal::Kind kind, size_t size) {
    new (space.data()) journal::Record{kind, static_cast<uint32_t>(size)};
    return space.data() + sizeof(journal::Record);
  }
  void publish(journal::Segment& segment, size_t size) {
    segment.used.store(segment.used.load(std::memory_order_relaxed) + size,
                       std::memory_order_release);
    bytes_written_ += static_cast<int64_t>(size);
  }

  // The journal's size and memory.
  int64_t segment_size_;
  int64_t segment_count_;  // The most segments that may be in use.
  int64_t asked_capacity_;
  // Header::sharing_processes when segment_count_ was last fitted.
  uint32_t fitted_to_processes_ = 0;
  std::vector<bool> pinned_;  // Indexed by segment.
  JournalFile file_;

  // Each mapped segment is in exactly one of these four lists.
  std::deque<uint32_t> definitions_;
  std::deque<uint32_t> events_;
  std::vector<uint32_t> held_;
  // The last freed segment is reused first, while its pages are resident.
  std::vector<uint32_t> free_;

  // The write position: the newest segment of events, and the part of it that a record of any
  // priority may fill.
  journal::Segment* tail_ = nullptr;
  std::span<std::byte> tail_space_;
  uint64_t opened_ = 0;
  int64_t bytes_written_ = 0;

  // The record that has been reserved but not yet committed, if any.
  journal::Segment* reserved_in_ = nullptr;
  uint32_t reserved_size_ = 0;
};

}  // namespace torchrepro::recorder
