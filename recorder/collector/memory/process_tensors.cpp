#include "recorder/collector/memory/process_tensors.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/debug_log.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/kernel_launch.h"

namespace torchrepro::collector {
namespace {

// Returns whether the marks of a CUDA graph have named the op, and the op only reads these bytes,
// which the graph itself has computed. No later op of the graph has run, so the bytes still lie
// where the op found them.
bool is_input_from_inside_graph(const Capture& capture, const JobTensors::Wanted& wanted) {
  const Op& op = capture.ops[wanted.op];
  if (op.serial_in_graph == 0 || !capture.device_stop ||
      capture.device_stop->inside_op != wanted.op)
    return false;
  const auto writes_storage = [&](const Op& one) {
    return std::ranges::count(writes_of(capture, one), wanted.storage, &View::storage) > 0;
  };
  const auto computes_it = [&](const Op& earlier) {
    return earlier.graph_run == op.graph_run && writes_storage(earlier);
  };
  return !writes_storage(op) &&
         std::ranges::any_of(std::span(capture.ops).first(wanted.op), computes_it);
}

}  // namespace

void ProcessTensors::note_faulting_op(size_t op) {
  process_.note_faulting_op(capture_.ops.at(op).serial);
}

JobTensors::State ProcessTensors::state_of(const Wanted& wanted) {
  const Storage& storage = capture_.storages.at(wanted.storage);
  const uint64_t op = capture_.ops.at(wanted.op).serial;
  const auto place = place_of(storage, wanted.bytes);
  const bool is_dead = process_.devices().is_dead();
  const JobHistory& history = process_.history();
  if (place && is_dead && is_input_from_inside_graph(capture_, wanted))
    return process_.memory().is_shared(*place) ? State::kUnverified : State::kLost;
  if (!place || place->size == 0 ||
      (is_dead && (place->is_on_host() || history.progress_on_device(op) == Progress::kNotRun)) ||
      !history.stayed_allocated(storage.journal_id) ||
      !process_.memory().has_handle_for(storage.journal_id)) {
    return State::kLost;
  }
  // A NaN that lasts is examined some batches later. The weights are then still those of its step
  // if the job has skipped the updates since.
  if (!is_dead && op < history.first_op()) {
    const bool has_skipped =
        history.writes_to(*place).empty() || capture_.facts.contains(facts::kSkippedSteps);
    const bool is_in_last_step = capture_.ops[wanted.op].step == capture_.ops.back().step;
    return storage.weight && is_in_last_step && has_skipped ? State::kUnverified : State::kLost;
  }
  // A kernel that has used an illegal address may have written anywhere before it was stopped.
  if (history.is_as_at(op - 1, *place))
    return !is_dead || is_device_assert(process_.devices().error) ? State::kIntact
                                                                  : State::kUnverified;
  // The ops of a graph share a serial number, so the graph's own writes cannot be told apart.
  // Triton's interpreter would take the values that the kernel has written for its inputs.
  const bool only_this_op_wrote =
      !is_triton_launch(capture_, capture_.ops[wanted.op]) &&
      capture_.ops[wanted.op].graph_run == 0 && history.is_faulting_op(op) &&
      std::ranges::all_of(history.writes_to(*place), [&](const JobHistory::Write& write) {
        return write.op == op || history.progress_of(write) ==
                                     (write.op < op ? Progress::kCompleted : Progress::kNotRun);
      });
  return only_this_op_wrote ? State::kUnverified : State::kLost;
}

std::vector<Blob> ProcessTensors::read(std::span<const Wanted> wanted) {
  if (wanted.empty()) return {};
  std::vector<MemoryRange> ranges;
  for (const Wanted& one : wanted)
    ranges.push_back(place_of(capture_.storages.at(one.storage), one.bytes).value());
  return process_.devices().is_dead() ? copy_to_file(ranges) : read_on_demand(ranges);
}

std::vector<Blob> ProcessTensors::read_on_demand(std::span<const MemoryRange> ranges) {
  JobMemory& memory = (children_ ? *children_ : children_.emplace(process_)).memory;
  memory.prepare(ranges);
  std::vector<Blob> blobs;
  for (const MemoryRange& range : ranges) {
    blobs.emplace_back(range.size, [&memory, range](int64_t offset, std::span<std::byte> into) {
      const MemoryRange part{range.gpu, range.address + offset, std::ssize(into)};
      auto next = into.begin();
      memory.read({&part, 1}, [&](auto piece) { next = std::ranges::copy(piece, next).out; });
    });
  }
  return blobs;
}

void ProcessTensors::lend_device(const Device& device) {
  constexpr const char* kVisible = protocol::kGpuVariables[0];
  take_gpu_variables(process_.devices());
  std::string name = std::to_string(device.index);
  const char* visible = std::getenv(kVisible);
  std::istringstream names(visible != nullptr ? visible : "");
  for (int index = 0; visible != nullptr && index <= device.index; ++index)
    std::getline(names, name, ',');
  ::setenv(kVisible, name.c_str(), /*replace=*/1);
  if (!process_.devices().is_dead()) process_.link().free_cached_blocks();
}

std::vector<Blob> ProcessTensors::copy_to_file(std::span<const MemoryRange> ranges) {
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
