#pragma once

#include <cstddef>
#include <future>
#include <memory>
#include <span>

namespace torchrepro {

// Writes a new file of any size from start to end, at the speed of the disk. A large file bypasses
// the page cache, which would count against the memory of the job's container. Another thread
// writes each full buffer, and no such thread is left after `finish` or the destructor.
//
// The methods throw std::system_error if an earlier write has failed.
class StreamedFile {
 public:
  explicit StreamedFile(int descriptor) : descriptor_(descriptor) {}

  void append(std::span<const std::byte> bytes);

  // Writes the remaining bytes. The file is incomplete without this call.
  void finish();

 private:
  static constexpr size_t kBufferSize = 8 << 20;

  struct alignas(4096) Buffer {
    std::byte bytes[kBufferSize];
  };

  void bypass_cache(bool bypasses) const;
  void write_buffer(const Buffer& buffer) const;

  int descriptor_;
  std::unique_ptr<Buffer> filling_;
  std::unique_ptr<Buffer> written_;
  size_t filled_ = 0;
  std::future<void> writing_;  // Declared last, so that the thread ends before its buffer is freed.
};

}  // namespace torchrepro
