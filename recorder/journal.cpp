#include "recorder/journal.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace torchrepro::recorder {
namespace {

using journal::Header;
using journal::Log;
using journal::Record;

// Large enough that a weight takes few copies, and small enough to pin without a pause.
int64_t segment_size_for(int64_t capacity) {
  const auto usual = std::clamp<uint64_t>(capacity / 32, 64 << 10, 2 << 20);
  return static_cast<int64_t>(
      std::max(std::bit_floor(usual), std::bit_ceil(capacity / journal::kMostSegments + 1)));
}

}  // namespace

Journal::Journal(int64_t capacity)
    : file_(::memfd_create("torchrepro-journal", MFD_CLOEXEC)),
      segment_size_(segment_size_for(capacity)),
      // One segment's worth is left for the pages of the header that get used.
      segment_count_(std::max<int64_t>(capacity / segment_size_ - 1, 8)),
      pinned_(segment_count_) {
  checked(file_.get(), "cannot create the journal");
  const size_t size = sizeof(Header) + this->capacity();
  checked(::ftruncate(file_.get(), static_cast<off_t>(size)), "cannot size the journal");
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  checked(memory == MAP_FAILED ? -1 : 0, "cannot map the journal");
  ::madvise(memory, size, MADV_DONTFORK);
  ::madvise(memory, size, MADV_DONTDUMP);
  header_ = static_cast<Header*>(memory);
  header_->magic = journal::kMagic;
  header_->segment_size = segment_size_;
  header_->segment_count = segment_count_;
  for (auto segment = static_cast<uint32_t>(segment_count_); segment-- > 0;)
    free_.push_back(segment);
}

Journal::~Journal() { ::munmap(header_, sizeof(Header) + capacity()); }

std::span<std::byte> Journal::memory_of(uint32_t segment) const {
  return {reinterpret_cast<std::byte*>(header_) + sizeof(Header) + segment * segment_size_,
          static_cast<size_t>(segment_size_)};
}

int64_t Journal::spare_segments(Need need) const {
  const int64_t kept = need == Need::kOptional ? segment_count_ / 2 : need == Need::kNormal ? 1 : 0;
  return std::ssize(free_) - kept;
}

int64_t Journal::room(Need need) const {
  return std::max<int64_t>(spare_segments(need), 0) * (segment_size_ - 64);
}

std::span<std::byte> Journal::reserve_in(Log log, journal::Kind kind, size_t least, size_t most,
                                         Need need) {
  auto& segments = log == Log::kEvents ? events_ : definitions_;
  const auto left = [&] {
    return segment_size_ - header_->segments[segments.back()].used.load(std::memory_order_relaxed);
  };
  // The last segment is for essential records alone, also once one of them has opened it.
  if (least > largest_record() || (need != Need::kEssential && free_.empty())) return {};
  if (segments.empty() || std::cmp_less(left(), sizeof(Record) + journal::padded(least))) {
    if (spare_segments(need) <= 0) return {};
    segments.push_back(free_.back());
    free_.pop_back();
    auto& segment = header_->segments[segments.back()];
    segment.used = 0;
    segment.log = log;
    segment.order = ++opened_;
  }
  const auto space = memory_of(segments.back()).last(left());
  const Record record{kind, static_cast<uint32_t>(std::min(most, space.size() - sizeof(Record)))};
  std::memcpy(space.data(), &record, sizeof record);
  reserved_in_ = &header_->segments[segments.back()];
  reserved_size_ = sizeof record + journal::padded(record.size);
  return space.subspan(sizeof record, record.size);
}

std::span<std::byte> Journal::reserve(journal::Kind kind, size_t least, size_t most, Need need) {
  return reserve_in(Log::kEvents, kind, least, most, need);
}

void Journal::commit() {
  auto& used = reserved_in_->used;
  used.store(used.load(std::memory_order_relaxed) + reserved_size_, std::memory_order_release);
  bytes_written_ += reserved_size_;
}

bool Journal::append(journal::Kind kind, std::span<const std::byte> body, Need need) {
  const auto space = reserve(kind, body.size(), body.size(), need);
  if (space.empty()) return false;
  std::memcpy(space.data(), body.data(), body.size());
  commit();
  return true;
}

bool Journal::define(journal::Kind kind, std::span<const std::byte> body) {
  // Frames get a bounded share, so that a job that keeps generating code leaves room for its ops.
  if (kind == journal::Kind::kFrame && std::ssize(definitions_) > segment_count_ / 8 + 1) {
    return false;
  }
  const auto space = reserve_in(Log::kDefinitions, kind, body.size(), body.size(), Need::kNormal);
  if (space.empty()) return false;
  std::memcpy(space.data(), body.data(), body.size());
  commit();
  return true;
}

void Journal::drop_before(uint64_t window, uint64_t position) {
  header_->first_window = std::max(window, header_->first_window.load());
  while (header_->segments[events_.front()].order < position) {
    header_->segments[events_.front()].order = 0;
    free_.push_back(events_.front());
    events_.pop_front();
  }
}

}  // namespace torchrepro::recorder
