#pragma once

#include <span>
#include <vector>

#include "base/file.h"
#include "recorder/journal/journal_layout.h"

namespace torchrepro::recorder {

// Returns an id of the calling process's pid namespace, or 0 if /proc does not show the namespace.
uint64_t own_pid_namespace();

// The memory of a journal: a memfd that is mapped a little at a time, so that it takes address
// space only as it fills. The mapping can still grow after the job has closed the descriptor. The
// Journal owns the file, in the job's process.
class JournalFile {
 public:
  // Throws std::system_error if the file cannot be created or mapped.
  JournalFile(int64_t segment_size, int64_t segment_count);
  JournalFile(const JournalFile&) = delete;
  JournalFile& operator=(const JournalFile&) = delete;
  ~JournalFile();

  // Returns the most bytes that the segments may take, since RLIMIT_FSIZE also limits a memfd.
  static int64_t largest_capacity();

  // Returns -1 once the job has closed the descriptor.
  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] journal::Header& header() const { return *header_; }
  [[nodiscard]] int64_t mapped() const { return std::ssize(segments_); }
  [[nodiscard]] std::span<std::byte> segment(uint32_t index) const {
    return {segments_[index], static_cast<size_t>(segment_size_)};
  }

  // Makes the file long enough for this many segments. Throws std::system_error.
  void allow(int64_t segment_count);

  // Maps this many more segments. Returns false if there is no address space for them.
  bool map_more(int64_t segment_count);

  // Closes the descriptor in a forked child, which inherits the descriptor but not the mappings.
  void close() { file_ = {}; }

 private:
  GuardedDescriptor file_;
  int64_t segment_size_;
  int64_t allowed_ = 0;
  journal::Header* header_ = nullptr;
  std::vector<std::byte*> segments_;
  std::byte* next_page_ = nullptr;  // A mapping of the first page after the mapped segments.
};

}  // namespace torchrepro::recorder
