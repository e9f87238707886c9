#pragma once

#include <array>
#include <bit>
#include <cstdint>

// Defines the fixed parts of a capture file, which consists of a Header, the chunks, the packed
// trace and a Trailer. The writer and the chunk reader copy Header and Trailer byte for byte, so
// the layout of these structs is the file format.
namespace torchrepro::container {

static_assert(std::endian::native == std::endian::little);

using Magic = std::array<char, 8>;

// As in PNG, the magic number reveals a transfer that converts line endings or strips the high bit.
constexpr Magic kMagic = {'\x89', 'T', 'R', 'P', '\r', '\n', '\x1a', '\n'};
constexpr Magic kEndMagic = {'T', 'R', 'P', '-', 'E', 'N', 'D', '\n'};
constexpr uint64_t kVersion = 3;
constexpr int64_t kChunkSize = 1 << 20;

struct Header {
  Magic magic = kMagic;
  uint64_t version = kVersion;
};

struct Trailer {
  uint64_t packed_size = 0;  // The size of the packed trace, which ends where the trailer starts.
  uint64_t size = 0;
  uint64_t checksum = 0;  // XXH3 of the packed trace, XOR checksum_mask.
  Magic magic = kEndMagic;
};

// Makes the trailer's checksum cover the version, so that a damaged version number is not mistaken
// for an older version.
constexpr uint64_t checksum_mask(uint64_t version = kVersion) { return version >= 3 ? version : 0; }

struct Chunk {
  uint32_t packed_size = 0;
  uint32_t size = 0;
  uint64_t checksum = 0;
};

// The position of a blob in the blob data, which is the concatenation of the unpacked chunks.
struct Place {
  int64_t offset = 0;
  int64_t size = 0;
};

}  // namespace torchrepro::container
