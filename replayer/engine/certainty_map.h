#pragma once

#include <map>

#include "formats/view.h"
#include "replayer/engine/certainty.h"

namespace torchrepro::replayer {

// Tracks the certainty of each byte of one storage, and holds no tensor data. Every byte starts as
// kMissing. A replay's Memory keeps one map for each storage, and so does estimate_certainty. It is
// not thread-safe.
class CertaintyMap {
 public:
  // Returns the worst certainty among the view's bytes, or kExact for an empty view.
  [[nodiscard]] Certainty worst(const View& view) const;
  // Returns true only if all bytes of the range have the same certainty.
  [[nodiscard]] bool is_uniform(Range range) const;
  void set(const View& view, Certainty certainty);

  // Returns the ranges of the view whose bytes are kMissing.
  [[nodiscard]] std::vector<Range> missing(const View& view) const;

  // Changes every kExact byte to kApproximate.
  void demote();

 private:
  void set(Range range, Certainty certainty);
  template <typename Visit>
  void for_each_part(Range range, const Visit& visit) const;

  // Each entry gives the certainty of the bytes from its key up to the next key. Key 0 always
  // exists.
  std::map<int64_t, Certainty> from_ = {{0, Certainty::kMissing}};
};

}  // namespace torchrepro::replayer
