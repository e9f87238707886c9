// The libFuzzer target of `make fuzz`.
#include <unistd.h>
#include <xxhash.h>
#include <zstd.h>

#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "formats/file/attachments.h"
#include "formats/file/container.h"
#include "formats/file/writer.h"
#include "formats/process_end.h"

namespace torchrepro {
namespace {

constexpr int64_t kMostBytesRead = 1 << 20;

template <typename Value>
void write_value(int file, const Value& value) {
  write_fully(file, std::as_bytes(std::span(&value, 1)));
}

// Packs the bare parts of a capture into a file with a valid checksum. A mutated file would never
// get past the checksum, so an input may also consist of these parts: the size of the chunks in
// four bytes, the chunks, and the unpacked trace.
void pack_parts(std::span<const std::byte> parts, int file) {
  uint32_t chunk_bytes = 0;
  std::memcpy(&chunk_bytes, parts.data(), sizeof chunk_bytes);
  parts = parts.subspan(sizeof chunk_bytes);
  const auto chunks = parts.first(std::min<size_t>(chunk_bytes, parts.size()));
  const auto trace = parts.subspan(chunks.size()).first((parts.size() - chunks.size()) / 8 * 8);
  Bytes packed(ZSTD_compressBound(trace.size()));
  packed.resize(ZSTD_compress(packed.data(), packed.size(), trace.data(), trace.size(), 1));
  write_value(file, container::Header{});
  write_fully(file, chunks);
  write_fully(file, packed);
  write_value(file, container::Trailer{
                        packed.size(), trace.size(),
                        XXH3_64bits(packed.data(), packed.size()) ^ container::checksum_mask()});
}

// Does what every command does with a capture before any kernel runs.
void use(const Capture& capture) {
  for (const auto& op : capture.ops) {
    printable(module_of(capture, op) + op.error);
    source_of(capture, op);
    device_of(capture, op);
    writes_of(capture, op);
    for_each_view_in_op(op, [](const View& view) {
      is_contiguous(view);
      byte_count(view);
      position_at(view, extent(view).begin);
    });
    for (const auto& snapshot : op.snapshots) {
      if (snapshot.bytes.size() <= kMostBytesRead) std::ignore = snapshot.bytes.read_all();
    }
  }
  is_secondary_failure(capture);
  if (capture.ops.empty()) return;
  const Descriptor copy = memory_file("copy");
  write_capture(keep_ops(capture, {capture.ops.size() - 1}), copy.get());
}

}  // namespace
}  // namespace torchrepro

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace torchrepro;
  const auto input = std::as_bytes(std::span(data, size));
  const Descriptor file = memory_file("input");
  // Bare parts start with a small size, whose third and fourth bytes are zero. No magic number
  // does.
  if (size >= 4 && data[2] == 0 && data[3] == 0) {
    pack_parts(input, file.get());
  } else {
    write_fully(file.get(), input);
  }
  try {
    for (const auto& [name, capture] :
         open_attachment("/proc/self/fd/" + std::to_string(file.get())).captures)
      use(capture);
  } catch (const InputError&) {
    return 0;  // A read error is the right result for nearly every input.
  }
  return 0;
}
