#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "formats/blob.h"

namespace torchrepro::recorder {

// Builds the body of one journal record in the job's process, in the encoding that
// collector::Cursor reads. The buffer reuses its memory for the next record, so `bytes` is valid
// only until the next write. Not thread-safe.
class RecordBuffer {
 public:
  RecordBuffer() = default;
  RecordBuffer(RecordBuffer&&) = default;
  RecordBuffer& operator=(RecordBuffer&&) = default;

  template <typename... Values>
  RecordBuffer& start(const Values&... values) {
    return start_in(own_).put(values...);
  }

  // Builds the body in `space`. A body that outgrows `space` moves to the buffer's own memory.
  RecordBuffer& start_in(std::span<std::byte> space) {
    begin_ = end_ = space.data();
    limit_ = begin_ + space.size();
    return *this;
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
    if (size > static_cast<size_t>(limit_ - end_)) [[unlikely]]
      grow(size);
    return std::exchange(end_, end_ + size);
  }

  // Writes the values at `at`, and returns the address after them.
  template <typename... Values>
  static std::byte* write(std::byte* at, const Values&... values) {
    static_assert((std::is_trivially_copyable_v<Values> && ...));
    ((std::memcpy(at, &values, sizeof values), at += sizeof values), ...);
    return at;
  }

  // Returns the start of the body, for a part that is filled in last. It has a record's alignment.
  [[nodiscard]] std::byte* front() const { return begin_; }

  [[nodiscard]] std::span<const std::byte> bytes() const { return {begin_, end_}; }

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

  [[gnu::noinline]] void grow(size_t more) {
    const auto body = bytes();
    if (body.size() + more > own_.size()) {
      Bytes larger(2 * (body.size() + more));
      std::copy(body.begin(), body.end(), larger.begin());
      own_.swap(larger);
    } else {
      std::copy(body.begin(), body.end(), own_.begin());
    }
    start_in(own_).end_ += body.size();
  }

  std::byte* begin_ = nullptr;
  std::byte* end_ = nullptr;
  std::byte* limit_ = nullptr;
  Bytes own_;
};

}  // namespace torchrepro::recorder
