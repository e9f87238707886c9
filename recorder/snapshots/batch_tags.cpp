#include "recorder/snapshots/batch_tags.h"

#include <xxhash.h>

#include <utility>

namespace torchrepro::recorder {
namespace {

// Bounds the cost of a loop that edits each of a million shuffled rows.
constexpr size_t kMostEditedRanges = 4096;

constexpr int64_t kCheapChecksumBytes = 16 << 10;

uint64_t checksum_of(const Tracked& tracked, const View& view) {
  const Range bytes = extent(view);
  if (std::cmp_greater(bytes.end, tracked.impl().nbytes())) return 0;
  return XXH3_64bits(tracked.data + bytes.begin, bytes.size());
}

}  // namespace

void add_batch_tag(Tracked& tracked, BatchTensor tensor) {
  // If a dataset returns views of its own tensor, a later batch holds what the training loop wrote
  // to an earlier batch.
  if (tracked.edited.overlaps(extent(tensor.view))) {
    tensor.edit = BatchTensor::Edit::kInEarlierUse;
    tensor.edit_frame = tracked.edited_at;
  }
  tracked.batch_tags.push_back({std::move(tensor)});
  tracked.from_loader = true;
}

void note_write_to_batch(Tracked& tracked, Range written, uint32_t frame) {
  tracked.batch_tags.clear();
  if (tracked.edited.range_count() < kMostEditedRanges) tracked.edited.add(written);
  tracked.edited_at = frame;
}

void take_checksums(Tracked& tracked) {
  if (tracked.impl().device_type() != c10::kCPU) return;
  for (auto& tag : tracked.batch_tags) {
    if (!tag.checksum) tag.checksum = checksum_of(tracked, tag.tensor.view);
  }
}

bool detect_unrecorded_edit(const Tracked& tracked, BatchTag& tag, int64_t read) {
  if (!tag.checksum || tag.tensor.edit == BatchTensor::Edit::kUnrecorded || !tracked.is_shared())
    return false;
  if (extent(tag.tensor.view).size() > kCheapChecksumBytes + 4 * read) {
    if (tag.spare_checks == 0) return false;
    --tag.spare_checks;
  }
  if (tag.checksum == checksum_of(tracked, tag.tensor.view)) return false;
  tag.tensor.edit = BatchTensor::Edit::kUnrecorded;
  return true;
}

}  // namespace torchrepro::recorder
