#include "recorder/journal/journal_file.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "base/text.h"

namespace torchrepro::recorder {
namespace {

using journal::Header;

size_t page_size() { return ::sysconf(_SC_PAGESIZE); }

}  // namespace

uint64_t own_pid_namespace() {
  struct stat status{};
  return ::stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

int64_t JournalFile::largest_capacity() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT64_MAX)) -
         static_cast<int64_t>(journal::kHeaderBytes);
}

JournalFile::JournalFile(int64_t segment_size, int64_t segment_count)
    : file_(memory_file("torchrepro-journal")), segment_size_(segment_size) {
  allow(segment_count);
  const size_t size = journal::kHeaderBytes + page_size();
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  checked(memory == MAP_FAILED ? -1 : 0, "cannot map the journal");
  ::madvise(memory, size, MADV_DONTFORK);
  ::madvise(memory, size, MADV_DONTDUMP);
  header_ = static_cast<Header*>(memory);
  header_->magic = journal::kMagic;
  header_->segment_size = segment_size_;
  header_->pid = ::getpid();
  header_->pid_namespace = own_pid_namespace();
  next_page_ = static_cast<std::byte*>(memory) + journal::kHeaderBytes;
}

JournalFile::~JournalFile() {
  ::munmap(header_, journal::kHeaderBytes);
  for (std::byte* segment : segments_) ::munmap(segment, segment_size_);
  ::munmap(next_page_, page_size());
}

void JournalFile::allow(int64_t segment_count) {
  if (segment_count <= allowed_) return;
  const auto size = static_cast<off_t>(journal::kHeaderBytes + segment_count * segment_size_);
  // Beyond the limit, ftruncate would also raise SIGXFSZ, which ends a program by default.
  if (segment_count * segment_size_ > largest_capacity()) {
    throw std::system_error(
        std::make_error_code(std::errc::file_too_large),
        fmt::format("cannot size the journal, which needs `ulimit -f` to allow {}",
                    format_size(size)));
  }
  checked(::ftruncate(file_.get(), size), "cannot size the journal");
  allowed_ = segment_count;
}

// Grows the mapping of the next page, which needs no descriptor. That page holds nothing yet, so
// mremap may move it.
bool JournalFile::map_more(int64_t segment_count) {
  const size_t size = segment_count * segment_size_ + page_size();
  void* memory = ::mremap(next_page_, page_size(), size, MREMAP_MAYMOVE);
  if (memory == MAP_FAILED) return false;
  next_page_ = static_cast<std::byte*>(memory);
  for (; segment_count > 0; --segment_count, next_page_ += segment_size_)
    segments_.push_back(next_page_);
  header_->segment_count = segments_.size();
  return true;
}

}  // namespace torchrepro::recorder
