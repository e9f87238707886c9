#include "recorder/collector/memory/dead_gpu_tensors.h"

#include <unistd.h>

#include "base/debug_log.h"
#include "base/text.h"

namespace torchrepro::collector {

void DeadGpuTensors::note_faulting_op(size_t op) {
  process_.note_faulting_op(capture_.ops.at(op).serial);
}

DeadDeviceTensors::State DeadGpuTensors::state_of(const Wanted& wanted) {
  const Storage& storage = capture_.storages.at(wanted.storage);
  const uint64_t op = capture_.ops.at(wanted.op).serial;
  const auto place = place_of(storage, wanted.bytes);
  const JobHistory& history = process_.history();
  if (!place || place->is_on_host() || place->size == 0 ||
      history.progress_on_device(op) == Progress::kNotRun ||
      !history.stayed_allocated(storage.journal_id) ||
      !process_.memory().has_handle_for(storage.journal_id)) {
    return State::kLost;
  }
  // A kernel that has used an illegal address may have written anywhere before it was stopped.
  if (history.is_as_at(op - 1, *place))
    return is_device_assert(process_.devices().error) ? State::kIntact : State::kUnverified;
  // The ops of a graph share a serial number, so the graph's own writes cannot be told apart.
  const bool only_this_op_wrote =
      capture_.ops[wanted.op].graph_run == 0 && history.is_faulting_op(op) &&
      std::ranges::all_of(history.writes_to(*place), [&](const JobHistory::Write& write) {
        return write.op == op || history.progress_of(write) ==
                                     (write.op < op ? Progress::kCompleted : Progress::kNotRun);
      });
  return only_this_op_wrote ? State::kUnverified : State::kLost;
}

std::vector<Blob> DeadGpuTensors::read(std::span<const Wanted> wanted) {
  if (wanted.empty()) return {};
  std::vector<MemoryRange> ranges;
  for (const Wanted& one : wanted)
    ranges.push_back(place_of(capture_.storages.at(one.storage), one.bytes).value());
  process_.memory().prepare(ranges);
  const auto file = std::make_shared<Descriptor>(nameless_file(folder_));
  process_.memory().read(ranges, [&](auto piece) { write_fully(file->get(), piece); });

  std::vector<Blob> blobs;
  int64_t start = 0;
  for (const MemoryRange& range : ranges) {
    blobs.emplace_back(range.size, [file, start](int64_t offset, std::span<std::byte> into) {
      read_fully(file->get(), start + offset, into);
    });
    start += range.size;
  }
  debug_log("read {} in {} from the dead GPU", format_size(start),
            count_of(std::ssize(ranges), "piece"));
  return blobs;
}

}  // namespace torchrepro::collector
