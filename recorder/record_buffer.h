#pragma once

#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

#include "formats/blob.h"

namespace torchrepro::recorder {

// Builds the body of one journal record, in the encoding that harvest::Cursor reads. It reuses its
// memory from one record to the next, so `bytes` is valid until the next write. Not thread-safe.
class RecordBuffer {
 public:
  template <typename... Values>
  RecordBuffer& start(const Values&... values) {
    size_ = 0;
    return put(values...);
  }

  template <typename... Values>
  RecordBuffer& put(const Values&... values) {
    (put_one(values), ...);
    return *this;
  }

  RecordBuffer& put_raw(const void* data, size_t size) {
    if (size_ + size > bytes_.size()) [[unlikely]]
      bytes_.resize(2 * (size_ + size));
    if (size > 0) std::memcpy(bytes_.data() + size_, data, size);
    size_ += size;
    return *this;
  }

  template <typename Value>
  void rewrite_start(const Value& value) {
    std::memcpy(bytes_.data(), &value, sizeof value);
  }

  [[nodiscard]] std::span<const std::byte> bytes() const { return {bytes_.data(), size_}; }

 private:
  template <typename Value>
  void put_one(const Value& value) {
    if constexpr (std::is_convertible_v<const Value&, std::string_view>) {
      const std::string_view text = value;
      put(static_cast<uint32_t>(text.size())).put_raw(text.data(), text.size());
    } else {
      static_assert(std::is_trivially_copyable_v<Value>);
      put_raw(&value, sizeof value);
    }
  }

  Bytes bytes_;
  size_t size_ = 0;
};

}  // namespace torchrepro::recorder
