#include "base/streamed_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/file.h"

namespace torchrepro {

void StreamedFile::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (!filling_) filling_ = std::make_unique_for_overwrite<Buffer>();
    const size_t count = std::min(bytes.size(), kBufferSize - filled_);
    std::ranges::copy(bytes.first(count), std::begin(filling_->bytes) + filled_);
    bytes = bytes.subspan(count);
    filled_ += count;
    if (filled_ < kBufferSize) return;
    writing_.valid() ? writing_.get() : bypass_cache(true);
    std::swap(filling_, written_);
    filled_ = 0;
    writing_ = std::async([this, buffer = written_.get()] { write_buffer(*buffer); });
  }
}

void StreamedFile::finish() {
  if (writing_.valid()) {
    writing_.get();
    bypass_cache(false);
  }
  if (filled_ > 0) write_fully(descriptor_, std::span(filling_->bytes).first(filled_));
}

// A file system that refuses the flag goes on using the cache.
void StreamedFile::bypass_cache(bool bypasses) const {
  ::fcntl(descriptor_, F_SETFL, bypasses ? O_DIRECT : 0);
}

void StreamedFile::write_buffer(const Buffer& buffer) const {
  const std::span bytes = buffer.bytes;
  const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
  if (count == std::ssize(bytes)) return;
  // Only aligned writes can bypass the cache, and some file systems ask for a larger alignment.
  if (count < 0 && errno != EINVAL) checked(count, "cannot write");
  bypass_cache(false);
  write_fully(descriptor_, bytes.subspan(std::max<ssize_t>(count, 0)));
}

}  // namespace torchrepro
