#pragma once

#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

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
    if constexpr ((kIsText<Values> || ...)) {
      (put_one(values), ...);
    } else if constexpr (sizeof...(Values) > 0) {
      write(extend((sizeof(Values) + ...)), values...);
    }
    return *this;
  }

  RecordBuffer& put_raw(const void* data, size_t size) {
    if (size > 0) std::memcpy(extend(size), data, size);
    return *this;
  }

  // Adds this many bytes, which the caller fills with `write`.
  std::byte* extend(size_t size) {
    if (size_ + size > bytes_.size()) [[unlikely]]
      grow(size);
    return bytes_.data() + std::exchange(size_, size_ + size);
  }

  // Returns where the values end.
  template <typename... Values>
  static std::byte* write(std::byte* at, const Values&... values) {
    static_assert((std::is_trivially_copyable_v<Values> && ...));
    ((std::memcpy(at, &values, sizeof values), at += sizeof values), ...);
    return at;
  }

  template <typename Value>
  void rewrite_start(const Value& value) {
    std::memcpy(bytes_.data(), &value, sizeof value);
  }

  [[nodiscard]] std::span<const std::byte> bytes() const { return {bytes_.data(), size_}; }

 private:
  template <typename Value>
  static constexpr bool kIsText = std::is_convertible_v<const Value&, std::string_view>;

  template <typename Value>
  void put_one(const Value& value) {
    if constexpr (kIsText<Value>) {
      const std::string_view text = value;
      put(static_cast<uint32_t>(text.size())).put_raw(text.data(), text.size());
    } else {
      put(value);
    }
  }

  [[gnu::noinline]] void grow(size_t more) { bytes_.resize(2 * (size_ + more)); }

  Bytes bytes_;
  size_t size_ = 0;
};

}  // namespace torchrepro::recorder
