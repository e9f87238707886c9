#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "formats/blob.h"
#include "formats/file/capture_limits.h"
#include "formats/file/container.h"

namespace torchrepro {

// Reads the container of a capture file for reader.cpp. It checks the header, the trailer and the
// checksums, and unpacks the trace and the chunks. The capture's blobs share the ChunkReader, which
// keeps the file open. Every error is an InputError that names the file. Not thread-safe. A
// call may use several threads, which end before the call returns.
class ChunkReader {
 public:
  ChunkReader(Descriptor file, std::string name, const Limits& limits);

  // Returns the Cap'n Proto message. The elements are words because the message must be aligned.
  [[nodiscard]] std::vector<uint64_t> unpack_trace() const;

  // Takes the table of chunks from the trace, and verifies every chunk of the file against the
  // table.
  void set_chunks(const std::vector<container::Chunk>& chunks);

  // The blob data is the concatenation of the unpacked chunks.
  [[nodiscard]] int64_t data_size() const { return data_size_; }
  // Reads a part of the blob data. The caller checks that the part lies within `data_size`.
  void read(int64_t offset, std::span<std::byte> into);

  // Throws InputError with the message "cannot read <name>: <cause>".
  [[noreturn]] void fail(const std::string& cause) const;

 private:
  struct Entry {
    container::Chunk chunk;
    int64_t file_offset;
    int64_t data_offset;
  };

  void read_file(int64_t offset, std::span<std::byte> into) const;
  void read_packed(int64_t offset, std::span<std::byte> into, uint64_t checksum,
                   const std::string& what) const;
  void read_chunk(size_t index, Bytes& packed) const;
  void unpack_chunks(size_t begin, size_t end, std::span<std::byte> into) const;
  [[nodiscard]] size_t chunk_at(int64_t offset) const;
  void unpack(const Bytes& packed, std::span<std::byte> into, const std::string& what) const;

  Descriptor file_;
  std::string name_;
  Limits limits_;
  container::Trailer trailer_;
  int64_t trace_offset_ = 0;
  std::vector<Entry> entries_;
  int64_t data_size_ = 0;
  size_t cached_index_ = SIZE_MAX;
  Bytes cached_;
};

}  // namespace torchrepro
