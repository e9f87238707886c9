#include "recorder/journal/journal.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/assertion.h"
#include "base/debug_log.h"
#include "base/memory_limit.h"
#include "base/text.h"

namespace torchrepro::recorder {
namespace {

using journal::Kind;
using journal::Log;
using journal::Record;

constexpr int64_t kMostMappedAtOnce = 256;

// A default capacity is at most this fraction of a process's share of memory, and always fits.
constexpr int64_t kDefaultPartOfShare = 8;

int64_t within_file_limit(int64_t capacity) {
  return std::max<int64_t>(std::min(capacity, JournalFile::largest_capacity()), 0);
}

// One segment's worth of the capacity is left for the pages of the header.
int64_t segment_count_for(int64_t capacity, int64_t segment_size) {
  return std::clamp<int64_t>(within_file_limit(capacity) / segment_size - 1, 8,
                             journal::kMostSegments);
}

}  // namespace

// A segment is large enough that a weight takes few copies, and small enough to pin without a
// pause.
int64_t Journal::segment_size_for(int64_t capacity) {
  capacity = within_file_limit(capacity);
  const auto usual = std::clamp<uint64_t>(capacity / 32, 64 << 10, 2 << 20);
  return static_cast<int64_t>(
      std::max(std::bit_floor(usual), std::bit_ceil(capacity / journal::kMostSegments + 1)));
}

Journal::Journal(int64_t capacity)
    : segment_size_(segment_size_for(capacity)),
      segment_count_(segment_count_for(capacity, segment_size_)),
      asked_capacity_(capacity),
      file_(segment_size_, segment_count_) {
  map_ahead(4);
  checked(free_.empty() ? -1 : 0, "cannot map the journal");
}

void Journal::set_capacity(int64_t capacity) {
  const int64_t segment_count = segment_count_for(capacity, segment_size_);
  file_.allow(segment_count);
  segment_count_ = segment_count;
  asked_capacity_ = capacity;
  fitted_to_processes_ = 0;
  fit_to_sharing_processes();
  tail_space_ = {};
}

// Shrinks the journal if `record` has seen more processes than the launcher's environment variables
// named when the capacity was chosen. The journal keeps room for the window that is being written.
void Journal::fit_to_sharing_processes() {
  const uint32_t processes = header().sharing_processes.load(std::memory_order_relaxed);
  if (std::exchange(fitted_to_processes_, processes) == processes || processes < 2) return;
  const int64_t share = memory_share(processes);
  const double part_left = static_cast<double>(share) / static_cast<double>(memory_share());
  const int64_t fitting =
      std::max(static_cast<int64_t>(static_cast<double>(asked_capacity_) * part_left),
               share / kDefaultPartOfShare);
  const int64_t in_use = file_.mapped() - std::ssize(free_);
  const int64_t segment_count = std::max(segment_count_for(fitting, segment_size_), 2 * in_use);
  if (segment_count >= segment_count_) return;
  segment_count_ = segment_count;
  debug_log("{} processes share the memory, so recording goes on into a journal of {}", processes,
            format_size(capacity()));
}

void Journal::release_free_pages() {
  for (const uint32_t segment : free_) {
    if (!pinned_[segment]) ::madvise(file_.segment(segment).data(), segment_size_, MADV_REMOVE);
  }
}

// Maps segments until this many are free. If the job has no address space to spare, the journal
// shrinks to the segments that are mapped.
void Journal::map_ahead(int64_t segments) {
  const int64_t mapped = file_.mapped();
  if (std::ssize(free_) >= segments || mapped >= segment_count_) return;
  const int64_t wanted =
      std::max(segments - std::ssize(free_), std::min(mapped / 4, kMostMappedAtOnce));
  if (!file_.map_more(std::min(wanted, segment_count_ - mapped))) segment_count_ = mapped;
  for (int64_t segment = mapped; segment < file_.mapped(); ++segment)
    free_.insert(free_.begin(), segment);
  pinned_.resize(file_.mapped());
}

int64_t Journal::spare_segments(Need need) const {
  const int64_t reserved = need == Need::kOptional ? segment_count_ / 2
                           : need == Need::kNormal ? 1
                                                   : 0;
  return segment_count_ - (file_.mapped() - std::ssize(free_)) - reserved;
}

int64_t Journal::room(Need need) const {
  return std::max<int64_t>(spare_segments(need), 0) * (segment_size_ - 64);
}

uint32_t Journal::take_free_segment(Log log) {
  assert_that(std::cmp_equal(definitions_.size() + events_.size() + held_.size() + free_.size(),
                             file_.mapped()),
              "each mapped segment is in one list");
  assert_that(!free_.empty(), "a spare segment has been mapped");
  const uint32_t index = free_.back();
  free_.pop_back();
  auto& segment = header().segments[index];
  assert_that(segment.order == 0, "a free segment belongs to no log");
  segment.used = 0;
  segment.log = log;
  segment.order = ++opened_;
  return index;
}

[[gnu::noinline]] std::span<std::byte> Journal::reserve_in(Log log, Kind kind, size_t least,
                                                           size_t most, Need need) {
  tail_space_ = {};
  auto& segments = log == Log::kEvents ? events_ : definitions_;
  const auto left = [&] {
    return segment_size_ - header().segments[segments.back()].used.load(std::memory_order_relaxed);
  };
  // The last spare segment is reserved for essential records, even after such a record has opened
  // it.
  if (least > largest_record() ||
      (need != Need::kEssential && spare_segments(Need::kEssential) <= 0)) {
    return {};
  }
  if (segments.empty() || std::cmp_less(left(), sizeof(Record) + journal::padded(least))) {
    fit_to_sharing_processes();
    map_ahead(2);
    if (spare_segments(need) <= 0) return {};
    segments.push_back(take_free_segment(log));
  }
  if (!events_.empty() && spare_segments(Need::kEssential) > 0) {
    tail_ = &header().segments[events_.back()];
    tail_space_ = file_.segment(events_.back()).subspan(tail_->used);
  }
  const auto space = file_.segment(segments.back()).last(left());
  return begin_record(header().segments[segments.back()], space, kind,
                      std::min(most, space.size() - sizeof(Record)));
}

inline std::span<std::byte> Journal::begin_record(journal::Segment& segment,
                                                  std::span<std::byte> space, Kind kind,
                                                  size_t size) {
  reserved_in_ = &segment;
  reserved_size_ = sizeof(Record) + journal::padded(size);
  return {put_record(space, kind, size), size};
}

std::span<std::byte> Journal::reserve(Kind kind, size_t least, size_t most, Need need) {
  if (most < tail_space_.size() && sizeof(Record) + journal::padded(most) <= tail_space_.size())
    return begin_record(*tail_, tail_space_, kind, most);
  return reserve_in(Log::kEvents, kind, least, most, need);
}

void Journal::commit() {
  assert_that(reserved_in_ != nullptr, "each commit follows a reservation");
  if (reserved_in_ == tail_ && !tail_space_.empty())
    tail_space_ = tail_space_.subspan(reserved_size_);
  publish(*std::exchange(reserved_in_, nullptr), reserved_size_);
}

bool Journal::append_beyond_tail(Kind kind, std::span<const std::byte> body, Need need) {
  if (body.size() > largest_record()) return append_in_parts(kind, body, need);
  const auto space = reserve_in(Log::kEvents, kind, body.size(), body.size(), need);
  if (space.empty()) return false;
  std::memmove(space.data(), body.data(), body.size());  // The body may be in place already.
  commit();
  return true;
}

// Splits a record that is larger than a segment. The reader skips the record if a part is missing.
bool Journal::append_in_parts(Kind kind, std::span<const std::byte> body, Need need) {
  const Record whole{kind, static_cast<uint32_t>(body.size())};
  if (whole.size != body.size() || std::ssize(body) > room(need) ||
      !append(Kind::kLarge, std::as_bytes(std::span(&whole, 1)), need)) {
    return false;
  }
  while (!body.empty()) {
    const auto space = reserve(Kind::kPart, 1, body.size(), need);
    if (space.empty()) return false;
    std::memcpy(space.data(), body.data(), space.size());
    commit();
    body = body.subspan(space.size());
  }
  return true;
}

bool Journal::define(Kind kind, std::span<const std::byte> body) {
  const auto space = reserve_in(Log::kDefinitions, kind, body.size(), body.size(), Need::kNormal);
  if (space.empty()) return false;
  std::memcpy(space.data(), body.data(), body.size());
  commit();
  return true;
}

journal::EventRange Journal::latest_events() const {
  assert_that(!events_.empty(), "the journal has events");
  return {header().first_window, header().first_position, position(),
          header().segments[events_.back()].used};
}

bool Journal::is_needed(uint32_t segment) const {
  const uint64_t position = header().segments[segment].order;
  const auto holds = [&](const journal::EventRange& events) {
    return events.first_position <= position && position <= events.last_position;
  };
  const auto error_needs = [&](const journal::PendingError& error) {
    return error.id != 0 && holds(error.events);
  };
  const auto request_needs = [&](const journal::CaptureRequest& request) {
    return request.state != journal::CaptureRequest::State::kFree && holds(request.details.events);
  };
  return std::ranges::any_of(header().pending_errors, error_needs) ||
         std::ranges::any_of(header().capture_requests, request_needs);
}

void Journal::free(uint32_t segment) {
  assert_that(header().segments[segment].order != 0, "a segment is freed only once");
  header().segments[segment].order = 0;
  free_.push_back(segment);
}

void Journal::drop_before(uint64_t window, uint64_t position) {
  assert_that(!events_.empty() && position <= this->position(),
              "the newest segment of events is never dropped");
  assert_that(position >= header().first_position, "dropped events never come back");
  header().first_window = std::max(window, header().first_window.load());
  header().first_position = position;
  for (; header().segments[events_.front()].order < position; events_.pop_front()) {
    if (is_needed(events_.front())) {
      held_.push_back(events_.front());
    } else {
      free(events_.front());
    }
  }
}

void Journal::free_unneeded() {
  for (const uint32_t segment : std::exchange(held_, {})) {
    if (is_needed(segment)) {
      held_.push_back(segment);
    } else {
      free(segment);
    }
  }
}

}  // namespace torchrepro::recorder
