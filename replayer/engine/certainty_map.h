#pragma once

#include <map>

#include "formats/view.h"
#include "replayer/engine/certainty.h"

namespace torchrepro::replayer {

// How well each byte of one storage is known. Every byte starts as missing. A replay's Memory keeps
// one for each storage, as does `inspect`. It holds no tensor data.
class CertaintyMap {
 public:
  [[nodiscard]] Certainty worst(const View& view) const;
  [[nodiscard]] bool is_uniform(Range range) const;
  void set(const View& view, Certainty certainty);

  // The missing bytes of a view.
  [[nodiscard]] std::vector<Range> missing(const View& view) const;

  // Makes whatever is exact approximate.
  void demote();

 private:
  void set(Range range, Certainty certainty);
  template <typename Visit>
  void for_each_part(Range range, const Visit& visit) const;

  // Each entry holds from its key to the next key.
  std::map<int64_t, Certainty> from_ = {{0, Certainty::kMissing}};
};

}  // namespace torchrepro::replayer
