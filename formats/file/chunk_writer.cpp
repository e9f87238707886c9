#include "formats/file/chunk_writer.h"

#include <xxhash.h>
#include <zstd.h>

#include <algorithm>
#include <utility>

#include "formats/file/threads.h"

namespace torchrepro {
namespace {

using container::kChunkSize;

constexpr int kCompressingLevel = 1;
constexpr size_t kSamplesOfChunk = 4;
constexpr size_t kSampleSize = 4096;
// Trained weights shrink by less than this share, and compressing them is slower than the disk.
constexpr double kLeastSaving = 0.25;

}  // namespace

// Holds one chunk, before and after its compression.
class ChunkWriter::Packer {
 public:
  Bytes input = Bytes(kChunkSize);

  void pack(std::span<const std::byte> bytes, int level = kCompressingLevel) {
    if (const size_t most = ZSTD_compressBound(bytes.size()); most > output_.size())
      output_.resize(most);
    unpacked_size_ = bytes.size();
    packed_size_ = ZSTD_compressCCtx(context_.get(), output_.data(), output_.size(), bytes.data(),
                                     bytes.size(), level);
    if (ZSTD_isError(packed_size_) != 0) throw std::runtime_error(ZSTD_getErrorName(packed_size_));
    checksum_ = XXH3_64bits(output_.data(), packed_size_);
  }

  // Packs the whole input on another thread. At its lowest level, zstd stores the bytes as they
  // are.
  void start() {
    done_ = container::start_thread(
        [this] { pack(input, input_shrinks() ? kCompressingLevel : ZSTD_minCLevel()); });
  }
  void wait() { done_.get(); }

  [[nodiscard]] std::span<const std::byte> packed() const { return {output_.data(), packed_size_}; }
  [[nodiscard]] container::Chunk chunk() const {
    return {static_cast<uint32_t>(packed_size_), static_cast<uint32_t>(unpacked_size_), checksum_};
  }

 private:
  // The samples are packed together, so that values which repeat at a distance are noticed too.
  bool input_shrinks() {
    Bytes samples;
    for (size_t start = 0; start < input.size(); start += input.size() / kSamplesOfChunk) {
      const auto sample = std::span(input).subspan(start, kSampleSize);
      samples.insert(samples.end(), sample.begin(), sample.end());
    }
    pack(samples);
    return static_cast<double>(packed_size_) <=
           (1 - kLeastSaving) * static_cast<double>(samples.size());
  }

  std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context_{ZSTD_createCCtx(), ZSTD_freeCCtx};
  Bytes output_;
  size_t unpacked_size_ = 0;
  size_t packed_size_ = 0;
  uint64_t checksum_ = 0;
  std::future<void> done_;  // Declared last, so that the thread ends before its buffers are freed.
};

ChunkWriter::ChunkWriter(int descriptor, std::function<void(int64_t)> on_progress)
    : file_(descriptor),
      on_progress_(std::move(on_progress)),
      filling_(std::make_unique<Packer>()) {
  const container::Header header;
  file_.append(std::as_bytes(std::span(&header, 1)));
}

ChunkWriter::~ChunkWriter() = default;

container::Place ChunkWriter::append(const Blob& blob) {
  const int64_t start = data_size_;
  for (int64_t done = 0; done < blob.size();) {
    const int64_t used = data_size_ % kChunkSize;
    const int64_t count = std::min(blob.size() - done, kChunkSize - used);
    try {
      blob.read(done, std::span(filling_->input).subspan(used, count));
    } catch (const BlobLost&) {
      return {};
    }
    done += count;
    data_size_ += count;
    if (used + count == kChunkSize) start_packing();
  }
  return {start, blob.size()};
}

void ChunkWriter::start_packing() {
  filling_->start();
  packing_.push_back(std::move(filling_));
  filling_ =
      packing_.size() > container::count_threads() ? write_oldest() : std::make_unique<Packer>();
  if (on_progress_) on_progress_(data_size_);
}

// Returns the oldest chunk's packer, which is free again.
std::unique_ptr<ChunkWriter::Packer> ChunkWriter::write_oldest() {
  auto oldest = std::move(packing_.front());
  packing_.pop_front();
  oldest->wait();
  write_chunk(*oldest);
  return oldest;
}

void ChunkWriter::write_chunk(const Packer& packer) {
  file_.append(packer.packed());
  chunks_.push_back(packer.chunk());
}

const std::vector<container::Chunk>& ChunkWriter::finish_chunks() {
  while (!packing_.empty()) write_oldest();
  if (const int64_t rest = data_size_ % kChunkSize; rest > 0) {
    filling_->pack(std::span(filling_->input).first(rest));
    write_chunk(*filling_);
  }
  return chunks_;
}

void ChunkWriter::write_trace(std::span<const std::byte> trace) {
  filling_->pack(trace);
  file_.append(filling_->packed());
  const container::Trailer trailer{filling_->packed().size(), trace.size(),
                                   filling_->chunk().checksum ^ container::checksum_mask()};
  file_.append(std::as_bytes(std::span(&trailer, 1)));
  file_.finish();
}

}  // namespace torchrepro
