#include "recorder/collector/rescue/safetensors_writer.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/streamed_file.h"

namespace torchrepro::collector {
namespace {

std::string safetensors_header(const StateFile& file, std::span<const StateTensor* const> tensors) {
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  if (!file.details.empty()) header["__metadata__"]["torchrepro"] = file.details;
  int64_t offset = 0;
  for (const StateTensor* tensor : tensors) {
    if (header.contains(tensor->name))
      throw RescueRefused("two tensors have the name `" + tensor->name + "`");
    const int64_t end = offset + tensor->size_in_bytes();
    header[tensor->name] = {{"dtype", tensor->type->safetensors_name},
                            {"shape", tensor->sizes},
                            {"data_offsets", {std::exchange(offset, end), end}}};
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  return text;
}

bool can_stream(const StateTensor* tensor) { return !tensor->bytes && tensor->is_contiguous(); }

// Reads these tensors with one call, so that the next bytes are copied while the disk works.
void stream_tensors(std::span<const StateTensor* const> tensors, const MemoryReader& read,
                    const PieceObserver& write) {
  std::vector<MemoryRange> ranges;
  for (const StateTensor* tensor : tensors) ranges.push_back(tensor->range);
  size_t current = 0;
  int64_t done = 0;
  read(ranges, [&](std::span<const std::byte> piece) {
    for (; done == ranges[current].size; ++current) done = 0;
    write(*tensors[current], piece);
    done += std::ssize(piece);
  });
}

}  // namespace

void write_safetensors(int descriptor, const StateFile& file, const MemoryReader& read,
                       const PieceObserver& observe) {
  std::vector<const StateTensor*> tensors;
  tensors.reserve(file.tensors.size());
  for (const StateTensor& tensor : file.tensors) tensors.push_back(&tensor);
  // The format allows no padding, so the widest elements come first to keep all aligned.
  std::ranges::stable_sort(tensors, std::greater(), [](auto* one) { return one->type->size; });

  StreamedFile out(descriptor);
  const std::string header = safetensors_header(file, tensors);
  const uint64_t header_size = header.size();
  out.append(std::as_bytes(std::span(&header_size, 1)));
  out.append(std::as_bytes(std::span(header)));
  const auto write = [&](const StateTensor& tensor, std::span<const std::byte> piece) {
    observe(tensor, piece);
    out.append(piece);
  };
  for (auto next = tensors.begin(); next != tensors.end();) {
    if (const auto end = std::find_if_not(next, tensors.end(), can_stream); end != next) {
      stream_tensors({std::exchange(next, end), end}, read, write);
    } else {
      const StateTensor& tensor = **next++;
      gather_elements(tensor, read, [&](auto piece) { write(tensor, piece); });
    }
  }
  out.finish();
}

}  // namespace torchrepro::collector
