#pragma once

#include <unordered_map>

#include "recorder/collector/graphs/graph_text.h"

namespace torchrepro::collector {

// The sizes that one call gave to a graph that was compiled for any size, and what follows from
// them. A size that depends on a tensor's values is not known.
class Symbols {
 public:
  // Learns from what was passed for one of the graph's inputs.
  void bind(const Node& input, const Value& passed);

  // An integer or a real number.
  [[nodiscard]] std::optional<Value> evaluate(const Term& term) const;

  // Its storage is left as 0.
  [[nodiscard]] std::optional<View> evaluate(const TensorType& type) const;

  [[nodiscard]] bool empty() const { return values_.empty(); }

 private:
  std::unordered_map<std::string, Value> values_;
};

}  // namespace torchrepro::collector
