#include "recorder/triggers/live_tensors.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace torchrepro::recorder {
namespace {

// Each layer of a model has separate frames, so one source line may take dozens of groups.
constexpr int kMostGroups = 256;

}  // namespace

std::vector<journal::Live> largest_live_groups(const StorageTable& storages) {
  std::map<std::tuple<int8_t, int8_t, uint32_t, uint32_t>, journal::Live> groups;
  for (const Tracked& tracked : storages.entries()) {
    if (!tracked.owner || tracked.owner->expired()) continue;
    const auto type = static_cast<int8_t>(tracked.impl().device_type());
    const int8_t index = tracked.impl().device().index();
    auto& group = groups[{type, index, tracked.made_by, tracked.made_at}];
    group = {group.bytes + static_cast<int64_t>(tracked.impl().nbytes()),
             group.count + 1,
             tracked.made_by,
             tracked.made_at,
             type,
             index};
  }
  std::vector<journal::Live> by_size;
  by_size.reserve(groups.size());
  for (const auto& [key, group] : groups) by_size.push_back(group);
  std::ranges::stable_sort(by_size, std::greater<>(), &journal::Live::bytes);
  std::map<std::pair<int8_t, int8_t>, int> taken;
  std::vector<journal::Live> largest;
  for (const auto& group : by_size) {
    if (group.bytes > 0 && ++taken[{group.device_type, group.device_index}] <= kMostGroups)
      largest.push_back(group);
  }
  return largest;
}

}  // namespace torchrepro::recorder
