#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <vector>

// The tensor bytes of a capture. The reader backs them with the file, the collector with the
// journal or the failed process, and the minimizer with memory. A blob is only as thread-safe as
// its source.
namespace torchrepro {

using Bytes = std::vector<std::byte>;

// Thrown by a blob whose source has gone away, such as a process that died while it was read.
struct BlobLost : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Immutable bytes that are fetched on demand, so that a capture may be larger than memory.
// Copies share the source.
class Blob {
 public:
  using Source = std::function<void(int64_t offset, std::span<std::byte> into)>;

  Blob() = default;
  Blob(int64_t size, Source source) : size_(size), source_(std::move(source)) {}
  explicit Blob(Bytes bytes);

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  void read(int64_t offset, std::span<std::byte> into) const;
  [[nodiscard]] Bytes read_all() const;

 private:
  int64_t size_ = 0;
  Source source_;
};

}  // namespace torchrepro
