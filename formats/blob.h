#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <vector>

// Holds the tensor bytes of a capture without loading them. The reader backs a blob with the
// capture file, the collector with the journal or a MemorySource, and the minimizer with memory. A
// blob is only as thread-safe as its source.
namespace torchrepro {

using Bytes = std::vector<std::byte>;

// Thrown by a read of a blob whose source has gone away, such as a process that has died.
struct BlobLost : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Immutable bytes that are fetched on demand, so that a capture may be larger than memory.
// Copies share the source.
class Blob {
 public:
  // Fills `into` with the bytes that start at `offset`. It may throw BlobLost.
  using Source = std::function<void(int64_t offset, std::span<std::byte> into)>;

  Blob() = default;
  Blob(int64_t size, Source source) : size_(size), source_(std::move(source)) {}
  explicit Blob(Bytes bytes);

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  // Fills `into` with the bytes at `offset`. Throws std::out_of_range if the blob is too short.
  void read(int64_t offset, std::span<std::byte> into) const;
  [[nodiscard]] Bytes read_all() const;

 private:
  int64_t size_ = 0;
  Source source_;
};

}  // namespace torchrepro
