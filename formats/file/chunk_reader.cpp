#include "formats/file/chunk_reader.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "formats/file/threads.h"

namespace torchrepro {
namespace {

template <typename T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

}  // namespace

ChunkReader::ChunkReader(Descriptor file, std::string name, const Limits& limits)
    : file_(std::move(file)), name_(std::move(name)), limits_(limits) {
  struct stat status{};
  if (::fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode)) fail("it is not a file");
  const int64_t size = status.st_size;
  if (size == 0) fail("it is empty. Was the copy cut short?");

  container::Header header{{}, 0};
  const size_t present = std::min<size_t>(size, sizeof header);
  read_file(0, bytes_of(header).first(present));
  const auto matches = [&](size_t count) {
    return std::memcmp(&header, &container::kMagic, std::min(present, count)) == 0;
  };
  if (!matches(4)) fail("it is not a torchrepro capture");
  if (!matches(8)) fail("its first bytes were altered. Was it sent as text? Send it as binary.");
  constexpr int64_t kFrame = sizeof header + sizeof trailer_;
  if (size < kFrame) fail(fmt::format("it has only {} bytes. Was the copy cut short?", size));
  if (header.version > container::kVersion) {
    fail(
        fmt::format("it has format version {}, and this torchrepro reads up to {}. "
                    "Upgrade torchrepro.",
                    header.version, container::kVersion));
  }
  if (header.version == 0) fail("its format version is 0. The file is damaged.");

  read_file(size - std::ssize(bytes_of(trailer_)), bytes_of(trailer_));
  if (trailer_.magic != container::kEndMagic) {
    fail(fmt::format("it has no end mark after its {} bytes. Was the copy cut short?", size));
  }
  if (trailer_.packed_size > static_cast<uint64_t>(size - kFrame)) {
    fail(fmt::format("its trace needs {} bytes, and {} remain. The file is damaged.",
                     trailer_.packed_size, size - kFrame));
  }
  trailer_.checksum ^= container::checksum_mask(header.version);
  trace_offset_ = size - static_cast<int64_t>(sizeof trailer_ + trailer_.packed_size);
}

void ChunkReader::fail(const std::string& cause) const {
  throw InputError(fmt::format("cannot read {}: {}", printable(name_), cause));
}

void ChunkReader::read_file(int64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const auto count = TEMP_FAILURE_RETRY(::pread(file_.get(), into.data(), into.size(), offset));
    if (count <= 0) fail(count < 0 ? std::strerror(errno) : "it shrank while it was being read");
    into = into.subspan(count);
    offset += count;
  }
}

void ChunkReader::read_packed(int64_t offset, std::span<std::byte> into, uint64_t checksum,
                              const std::string& what) const {
  read_file(offset, into);
  if (XXH3_64bits(into.data(), into.size()) != checksum) {
    fail(what + " fails its checksum. The file is damaged: copy it again.");
  }
}

void ChunkReader::read_chunk(size_t index, Bytes& packed) const {
  const Entry& entry = entries_[index];
  packed.resize(entry.chunk.packed_size);
  read_packed(entry.file_offset, packed, entry.chunk.checksum, fmt::format("chunk {}", index));
}

void ChunkReader::unpack_chunks(size_t begin, size_t end, std::span<std::byte> into) const {
  container::for_runs_of_chunks(begin, end, [&](size_t first, size_t stop) {
    Bytes packed;
    for (size_t index = first; index < stop; ++index) {
      const Entry& entry = entries_[index];
      read_chunk(index, packed);
      unpack(packed,
             into.subspan(entry.data_offset - entries_[begin].data_offset, entry.chunk.size),
             fmt::format("chunk {}", index));
    }
  });
}

void ChunkReader::unpack(const Bytes& packed, std::span<std::byte> into,
                         const std::string& what) const {
  if (ZSTD_decompress(into.data(), into.size(), packed.data(), packed.size()) != into.size()) {
    fail(fmt::format("{} does not unpack to {} bytes. The file is damaged.", what, into.size()));
  }
}

std::vector<uint64_t> ChunkReader::unpack_trace() const {
  const auto limit = static_cast<uint64_t>(limits_.trace_bytes);
  if (trailer_.packed_size > limit)
    fail(over_limit("its trace", "bytes", trailer_.packed_size, limit, "trace"));
  Bytes packed(trailer_.packed_size);
  read_packed(trace_offset_, packed, trailer_.checksum, "its trace");
  if (trailer_.size % sizeof(uint64_t) != 0 ||
      trailer_.size != ZSTD_getFrameContentSize(packed.data(), packed.size())) {
    fail("its trace has the wrong size. The file is damaged.");
  }
  if (trailer_.size > limit) fail(over_limit("its trace", "bytes", trailer_.size, limit, "trace"));
  if (std::cmp_greater(trailer_.size, most_unpacked(std::ssize(packed), limits_.expansion)))
    fail(over_expansion("its trace", limits_.expansion, "expansion"));
  std::vector<uint64_t> words(trailer_.size / sizeof(uint64_t));
  unpack(packed, std::as_writable_bytes(std::span(words)), "its trace");
  return words;
}

void ChunkReader::set_chunks(const std::vector<container::Chunk>& chunks) {
  int64_t offset = sizeof(container::Header);
  for (const auto& chunk : chunks) {
    if (chunk.size == 0 || chunk.size > container::kChunkSize ||
        chunk.packed_size > ZSTD_compressBound(chunk.size)) {
      fail(fmt::format("chunk {} has an impossible size. The file is damaged.", entries_.size()));
    }
    if (chunk.packed_size > trace_offset_ - offset) {
      fail(fmt::format("chunk {} needs {} bytes, and {} remain. Is a part of the file missing?",
                       entries_.size(), chunk.packed_size, trace_offset_ - offset));
    }
    entries_.push_back({chunk, offset, data_size_});
    offset += chunk.packed_size;
    data_size_ += chunk.size;
  }
  if (offset != trace_offset_) fail("it has bytes that belong to no chunk. The file is damaged.");
  if (data_size_ > limits_.tensor_bytes) {
    fail(over_limit("its tensor data", "bytes", data_size_, limits_.tensor_bytes, "tensors"));
  }
  container::for_runs_of_chunks(0, entries_.size(), [&](size_t first, size_t stop) {
    Bytes packed;
    for (size_t index = first; index < stop; ++index) read_chunk(index, packed);
  });
}

size_t ChunkReader::chunk_at(int64_t offset) const {
  return std::ranges::upper_bound(entries_, offset, {}, &Entry::data_offset) - entries_.begin() - 1;
}

void ChunkReader::read(int64_t offset, std::span<std::byte> into) {
  while (!into.empty()) {
    const size_t index = chunk_at(offset);
    // Whole chunks are unpacked in place, up to the chunk that holds the last byte.
    if (const size_t last = chunk_at(offset + std::ssize(into) - 1);
        last > index && offset == entries_[index].data_offset) {
      unpack_chunks(index, last, into);
      into = into.subspan(entries_[last].data_offset - offset);
      offset = entries_[last].data_offset;
      continue;
    }
    if (index != cached_index_) {
      cached_index_ = SIZE_MAX;
      cached_.resize(entries_[index].chunk.size);
      unpack_chunks(index, index + 1, cached_);
      cached_index_ = index;
    }
    const auto held = std::span(cached_).subspan(offset - entries_[index].data_offset);
    const size_t count = std::min(held.size(), into.size());
    std::memcpy(into.data(), held.data(), count);
    into = into.subspan(count);
    offset += static_cast<int64_t>(count);
  }
}

}  // namespace torchrepro
