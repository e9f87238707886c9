#pragma once

#include <unistd.h>

#include <random>

#include "formats/file/reader.h"
#include "formats/file/writer.h"

// Builds small captures and random views for the unit tests, and sends captures through the writer
// and the reader.
namespace torchrepro::testing {

using Random = std::mt19937_64;

inline int64_t between(Random& random, int64_t least, int64_t most) {
  return std::uniform_int_distribution(least, most)(random);
}

inline Bytes random_bytes(Random& random, int64_t size) {
  Bytes bytes(size);
  for (auto& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

// Returns a random view, whose elements may overlap, repeat and leave gaps.
inline View random_view(Random& random, uint32_t storage = 0) {
  constexpr DType kDTypes[] = {DType::kUInt8, DType::kFloat32, DType::kInt64};
  View view{storage, kDTypes[between(random, 0, 2)], between(random, 0, 5)};
  for (int64_t dim = between(random, 0, 3); dim > 0; --dim) {
    view.sizes.push_back(between(random, 0, 4));
    view.strides.push_back(between(random, 0, 9));
  }
  return view;
}

inline Descriptor file_with(const Bytes& bytes) {
  Descriptor file = memory_file("test");
  write_fully(file.get(), bytes);
  return file;
}

inline Bytes to_bytes(const Capture& capture) {
  const Descriptor file = file_with({});
  write_capture(capture, file.get());
  Bytes bytes(::lseek(file.get(), 0, SEEK_END));
  checked(::pread(file.get(), bytes.data(), bytes.size(), 0), "read");
  return bytes;
}

inline Capture from_bytes(const Bytes& bytes, const Limits& limits = {}) {
  return read_capture(file_with(bytes), "test.repro", limits);
}

// Returns a capture with one op, `relu`, on one saved tensor of this many floats.
inline Capture small_capture(int64_t elements = 6) {
  Random random(elements);
  const View input = contiguous_view(0, DType::kFloat32, {elements});
  Op op;
  op.arguments = {{input}};
  op.results = {{contiguous_view(1, DType::kFloat32, {elements})}};
  op.snapshots = {{SnapshotKind::kInput, input, Blob(random_bytes(random, byte_count(input)))}};
  return {{{"reported", "an error"}},
          {{"aten::relu", "", Effect::kCompute, {{"self"}}}},
          {{}, {}},
          {},
          {op}};
}

}  // namespace torchrepro::testing
