#pragma once

#include "recorder/collector/rescue/rank_state.h"
#include "recorder/collector/rescue/rescue.h"

namespace torchrepro::collector {

// All that one rescue holds.
struct RescuePlan {
  // One state that all ranks share, or each rank's own. They are written in this order.
  std::vector<RankState> ranks;
  bool is_per_rank = false;
  int world_size = 1;
  std::map<int, StateFile> generators;  // By rank.
  std::vector<std::string> caveats;

  [[nodiscard]] int64_t size_in_bytes() const;
  void drop_optimizer(std::string_view reason);
};

// Writes the plan's folder, whole or not at all. An optimizer whose state is not finite is left
// out. Throws RescueRefused, UnreadableMemory or std::system_error.
RescueResult write_rescue(RescuePlan plan, const RescueOptions& options);

}  // namespace torchrepro::collector
