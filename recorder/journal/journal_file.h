#pragma once

#include <span>
#include <vector>

#include "base/file.h"
#include "recorder/journal/journal_layout.h"

namespace torchrepro::recorder {

// Tells the pid namespace of the calling process from any other. 0 if /proc does not show it.
uint64_t own_pid_namespace();

// The memory of a journal: a memfd that is mapped bit by bit, so that it takes address space only
// as it fills. It can still grow after the job has closed its descriptor. The Journal owns it.
class JournalFile {
 public:
  // Throws std::system_error.
  JournalFile(int64_t segment_size, int64_t segment_count);
  JournalFile(const JournalFile&) = delete;
  JournalFile& operator=(const JournalFile&) = delete;
  ~JournalFile();

  // The most bytes that the segments may have. RLIMIT_FSIZE holds for a memfd as for any file.
  static int64_t largest_capacity();

  // -1 once the job has closed it.
  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] journal::Header& header() const { return *header_; }
  [[nodiscard]] int64_t mapped() const { return std::ssize(segments_); }
  [[nodiscard]] std::span<std::byte> segment(uint32_t index) const {
    return {segments_[index], static_cast<size_t>(segment_size_)};
  }

  // Makes the file long enough for this many segments. Throws std::system_error.
  void allow(int64_t segment_count);

  // Returns false if there is no address space for them.
  bool map_more(int64_t segment_count);

  // In a forked child, which has the descriptor but none of the memory.
  void close() { file_ = {}; }

 private:
  GuardedDescriptor file_;
  int64_t segment_size_;
  int64_t allowed_ = 0;
  journal::Header* header_ = nullptr;
  std::vector<std::byte*> segments_;
  std::byte* next_page_ = nullptr;  // Maps the first page beyond the segments so far.
};

}  // namespace torchrepro::recorder
