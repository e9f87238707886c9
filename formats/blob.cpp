#include "formats/blob.h"

#include <cstring>
#include <memory>

namespace torchrepro {

Blob::Blob(Bytes bytes)
    : size_(std::ssize(bytes)),
      source_([held = std::make_shared<const Bytes>(std::move(bytes))](int64_t offset,
                                                                       std::span<std::byte> into) {
        std::memcpy(into.data(), held->data() + offset, into.size());
      }) {}

void Blob::read(int64_t offset, std::span<std::byte> into) const {
  if (offset < 0 || std::ssize(into) > size_ - offset) throw std::out_of_range("read past a blob");
  if (!into.empty()) source_(offset, into);
}

Bytes Blob::read_all() const {
  Bytes bytes(size_);
  read(0, bytes);
  return bytes;
}

}  // namespace torchrepro
