#include "replayer/analysis/late_snapshots.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <ranges>

#include "pytorch/ops/dropout.h"
#include "pytorch/ops/lookups.h"
#include "replayer/analysis/capture_contents.h"
#include "replayer/engine/ancestry.h"

namespace torchrepro {
namespace {

using Wanted = JobTensors::Wanted;
using BytesState = JobTensors::State;

constexpr int64_t kHugeInput = 64 << 20;
// Each touched part is a snapshot and a copy from the device, so their number is bounded.
constexpr int64_t kMostLookups = 1 << 16;

// What last gave a view its values before an op.
struct LastChange {
  SnapshotKind kind = SnapshotKind::kInput;
  bool is_saved = false;
};

LastChange last_change_of(const Capture& capture, size_t op, const View& view) {
  const auto overlaps = [&](const View& other) {
    return other.storage == view.storage && extent(other).overlaps(extent(view));
  };
  for (size_t index = op + 1; index-- > 0;) {
    if (index < op && std::ranges::any_of(writes_of(capture, capture.ops[index]), overlaps))
      return {SnapshotKind::kDerived};
    for (const Snapshot& snapshot : std::views::reverse(capture.ops[index].snapshots)) {
      if (!overlaps(snapshot.view)) continue;
      const bool covers = snapshot.view == view || (is_contiguous(snapshot.view) &&
                                                    extent(snapshot.view).contains(extent(view)));
      return {snapshot.kind, covers && !snapshot.bytes.empty()};
    }
  }
  return {};
}

Snapshot snapshot_of(const Wanted& wanted, SnapshotKind kind, BytesState state, Blob bytes) {
  return {state == BytesState::kIntact ? kind : SnapshotKind::kUnverified,
          byte_view(wanted.storage, wanted.bytes), std::move(bytes)};
}

// Returns the ranges of an input that are worth saving, or none if they exceed `room` bytes.
std::vector<Range> ranges_to_save(const Capture& capture, size_t op, const View& input,
                                  JobTensors& device, int64_t room) {
  std::vector<Range> ranges = {extent(input)};
  const auto lookup = ops::lookup_in(capture, capture.ops[op], input);
  if (lookup && ranges[0].size() > std::min(kHugeInput, room) &&
      element_count(lookup->indices.sizes) <= kMostLookups) {
    const Wanted indices{op, lookup->indices.storage, extent(lookup->indices)};
    if (indices.bytes.size() <= kHugeInput && device.state_of(indices) != BytesState::kLost)
      ranges = ops::touched_bytes(*lookup, device.read({&indices, 1}).at(0).read_all());
  }
  for (const Range range : ranges) room -= range.size();
  return room >= 0 ? ranges : std::vector<Range>();
}

}  // namespace

bool is_saved_for(const Capture& capture, size_t op, const View& view) {
  return last_change_of(capture, op, view).is_saved;
}

SnapshotKind kind_for(const Capture& capture, size_t op, const View& view) {
  return last_change_of(capture, op, view).kind;
}

void add_inputs_of(Capture& capture, size_t op, JobTensors& device) {
  auto inputs = reads_of(capture, capture.ops[op]);
  std::ranges::sort(inputs, {}, [](const View& view) { return extent(view).size(); });
  int64_t room = device.most_bytes_kept();
  for (const View& input : inputs) {
    const LastChange change = last_change_of(capture, op, input);
    if (change.is_saved && change.kind != SnapshotKind::kUnverified) continue;
    const BytesState state = device.state_of({op, input.storage, extent(input)});
    if (state == BytesState::kLost || (change.is_saved && state != BytesState::kIntact)) continue;
    std::vector<Wanted> wanted;
    for (const Range range : ranges_to_save(capture, op, input, device, room)) {
      room -= range.size();
      wanted.push_back({op, input.storage, range});
    }
    auto blobs = device.read(wanted);
    auto& snapshots = capture.ops[op].snapshots;
    std::erase_if(snapshots, [&](const Snapshot& old) {
      return old.bytes.empty() && old.view.storage == input.storage && !wanted.empty() &&
             wanted[0].bytes.contains(extent(old.view));
    });
    for (size_t i = 0; i < wanted.size(); ++i)
      snapshots.push_back(snapshot_of(wanted[i], change.kind, state, std::move(blobs[i])));
  }
}

bool fill_missing_snapshots(Capture& capture, std::optional<size_t> behind, JobTensors& device,
                            int64_t most_bytes) {
  const auto needed = behind ? replayer::storages_behind(capture, *behind) : std::set<uint32_t>();
  std::vector<Wanted> wanted;
  std::vector<std::pair<Snapshot*, BytesState>> missing;
  for (size_t op = 0; op < (behind ? *behind + 1 : capture.ops.size()); ++op) {
    for (Snapshot& snapshot : capture.ops[op].snapshots) {
      if (!snapshot.bytes.empty() || (behind && !needed.contains(snapshot.view.storage))) continue;
      const Wanted bytes{op, snapshot.view.storage, extent(snapshot.view)};
      const BytesState state = device.state_of(bytes);
      if (state == BytesState::kLost) continue;
      most_bytes -= bytes.bytes.size();
      if (most_bytes < 0) return false;
      wanted.push_back(bytes);
      missing.emplace_back(&snapshot, state);
    }
  }
  auto blobs = device.read(wanted);
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto [snapshot, state] = missing[i];
    *snapshot = snapshot_of(wanted[i], snapshot->kind, state, std::move(blobs[i]));
  }
  return true;
}

bool add_what_job_still_holds(Capture& capture, JobTensors& job) {
  const int64_t saved_before = count_saved(capture).saved;
  fill_missing_snapshots(capture, /*behind=*/{}, job, INT64_MAX);
  // A storage is *lost* if some of its values are neither saved nor computed from saved values.
  std::vector<bool> is_lost(capture.storages.size());
  std::vector<bool> is_batch(capture.storages.size());
  for (size_t index = 0; index < capture.ops.size(); ++index) {
    Op& op = capture.ops[index];
    for (const Snapshot& snapshot : op.snapshots) {
      if (!snapshot.bytes.empty() || snapshot.kind != SnapshotKind::kDerived)
        is_lost[snapshot.view.storage] = snapshot.bytes.empty();
    }
    for (const BatchTensor& tensor : op.batch) is_batch[tensor.view.storage] = true;
    bool reads_lost = false;
    for (const View& view : reads_of(capture, op)) {
      const bool is_update = op.phase == Phase::kOptimizer;
      if (is_lost[view.storage] && (is_update || is_batch[view.storage])) {
        const Wanted wanted{index, view.storage, extent(view)};
        const BytesState state = job.state_of(wanted);
        if (state != BytesState::kLost) {
          op.snapshots.push_back(
              snapshot_of(wanted, SnapshotKind::kInput, state, job.read({&wanted, 1}).at(0)));
          is_lost[view.storage] = false;
        } else if (is_update && capture.storages[view.storage].weight) {
          // The old weight is gone, but gave a finite loss. An update that makes a NaN from a
          // weight of 0 would have made one from that weight too.
          op.snapshots.push_back(
              {SnapshotKind::kUnverified, view, Blob(Bytes(info(view.dtype).size))});
          is_lost[view.storage] = false;
        }
      }
      reads_lost |= is_lost[view.storage];
    }
    for_each_write(capture, op, [&](const View& view) { is_lost[view.storage] = reads_lost; });
  }
  return count_saved(capture).saved > saved_before;
}

void fix_dropout_masks(Capture& capture, JobTensors& device) {
  std::vector<Wanted> masks;
  std::set<uint32_t> outputs;
  for (size_t index = 0; index + 1 < capture.ops.size(); ++index) {
    Op& op = capture.ops[index];
    auto dropout = ops::with_known_mask(capture, op);
    if (!dropout) continue;
    const Wanted mask{index + 1, dropout->mask.storage, extent(dropout->mask)};
    if (device.state_of(mask) != BytesState::kIntact) continue;
    masks.push_back(mask);
    outputs.insert(dropout->output.storage);
    op.operator_id = capture.operators.size();
    capture.operators.push_back(std::move(dropout->call.op));
    op.arguments = std::move(dropout->call.arguments);
    op.results = std::move(dropout->call.results);
    op.random = false;
    op.random_state = {};
  }
  for (Op& op : capture.ops) {
    for (Snapshot& snapshot : op.snapshots) {
      if (snapshot.kind == SnapshotKind::kInput && outputs.contains(snapshot.view.storage))
        snapshot.kind = SnapshotKind::kDerived;
    }
  }
  auto blobs = device.read(masks);
  for (size_t i = 0; i < masks.size(); ++i) {
    capture.ops[masks[i].op - 1].snapshots.push_back(
        snapshot_of(masks[i], SnapshotKind::kInput, BytesState::kIntact, std::move(blobs[i])));
  }
}

void redraw_compiled_noise(Capture& capture) {
  const at::Tensor seeded = at::detail::createCPUGenerator().get_state();
  const auto* begin = static_cast<const std::byte*>(seeded.const_data_ptr());
  const Blob state(Bytes(begin, begin + seeded.nbytes()));
  for (Op& op : capture.ops) {
    if (!op.random || !op.random_state.empty() || !is_in_inductor_graph(capture, op) ||
        std::ranges::any_of(writes_of(capture, op), is_discrete, &View::dtype)) {
      continue;
    }
    op.random = false;
    if (device_of(capture, op).is_cpu()) op.random_state = state;
  }
}

}  // namespace torchrepro
