#include "recorder/collector/trimming.h"

#include <algorithm>

#include "pytorch/ops/checks.h"

namespace torchrepro::collector {
namespace {

constexpr int64_t kLargeTensor = 256 << 10;

// A dropped input is marked as unverified, so that a replay discards any stale bytes that it holds
// for the input.
void drop(Snapshot& snapshot) {
  if (snapshot.kind == SnapshotKind::kInput) snapshot.kind = SnapshotKind::kUnverified;
  snapshot.bytes = {};
}

bool may_hold_bad_operand(const Capture& capture, const Op& op, const Snapshot& snapshot) {
  const Operator& recorded = operator_of(capture, op);
  const auto checks = ops::checks_of(recorded);
  bool found = false;
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    const bool is_checked = std::ranges::any_of(checks, [&](const ops::Check* check) {
      return check->is_saved && check->operand == recorded.parameters[i].name;
    });
    for_each_view(op.arguments[i], [&](const View& view) {
      found |= view.storage == snapshot.view.storage && (is_checked || is_discrete(view.dtype));
    });
  }
  return found;
}

}  // namespace

bool drop_large_tensors(Capture& capture, int64_t total) {
  bool dropped = false;
  for (auto& op : capture.ops) {
    for (auto& snapshot : op.snapshots) {
      if (snapshot.bytes.size() < kLargeTensor && snapshot.bytes.size() <= total) {
        total -= snapshot.bytes.size();
        continue;
      }
      drop(snapshot);
      dropped = true;
    }
  }
  return dropped;
}

bool drop_weights(Capture& capture, int64_t total) {
  bool dropped = false;
  for (auto& op : capture.ops) {
    for (auto& snapshot : op.snapshots) {
      if (snapshot.bytes.size() <= total) {
        total -= snapshot.bytes.size();
      } else if (!may_hold_bad_operand(capture, op, snapshot)) {
        drop(snapshot);
        dropped = true;
      }
    }
  }
  return dropped;
}

void drop_work_of_devices(Capture& capture) {
  const auto is_on_host = [&](const View& view) {
    return capture.storages[view.storage].device.is_cpu();
  };
  std::erase_if(capture.ops, [&](const Op& op) {
    return op.ending != Ending::kRaised && !device_of(capture, op).is_cpu() &&
           std::ranges::none_of(writes_of(capture, op), is_on_host);
  });
  for (auto& op : capture.ops) {
    if (op.ending == Ending::kRaised) continue;
    std::erase_if(op.snapshots, [&](const Snapshot& one) { return !is_on_host(one.view); });
  }
}

}  // namespace torchrepro::collector
