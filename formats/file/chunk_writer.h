#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "base/streamed_file.h"
#include "formats/blob.h"
#include "formats/file/container.h"

namespace torchrepro {

// Writes the container of a capture file for writer.cpp: the header, the chunks, the packed trace
// and the trailer. Other threads compress and write the chunks, but only the calling thread reads
// blobs. No other thread is left after `write_trace`, or after the destructor.
class ChunkWriter {
 public:
  // `on_progress` may be empty. See `write_capture`.
  ChunkWriter(int descriptor, std::function<void(int64_t)> on_progress);
  ChunkWriter(const ChunkWriter&) = delete;
  ChunkWriter& operator=(const ChunkWriter&) = delete;
  ~ChunkWriter();

  // Appends the blob to the blob data. Returns an empty place if the blob's bytes are lost.
  container::Place append(const Blob& blob);

  // Writes the rest of the blob data, and returns the table of chunks.
  const std::vector<container::Chunk>& finish_chunks();

  // Ends the file. Call this after `finish_chunks`.
  void write_trace(std::span<const std::byte> trace);

 private:
  class Packer;

  void start_packing();
  std::unique_ptr<Packer> write_oldest();
  void write_chunk(const Packer& packer);

  StreamedFile file_;
  std::function<void(int64_t)> on_progress_;
  std::unique_ptr<Packer> filling_;
  std::deque<std::unique_ptr<Packer>> packing_;  // In the order of the file.
  int64_t data_size_ = 0;
  std::vector<container::Chunk> chunks_;
};

}  // namespace torchrepro
