#pragma once

#include <unordered_map>

#include "recorder/collector/graphs/graph_text.h"

namespace torchrepro::collector {

// Evaluates the symbolic sizes of a graph that was compiled for dynamic shapes, for one launch of
// the graph. compiled_ops.cpp uses this class. A size that depends on a tensor's values stays
// unknown.
class Symbols {
 public:
  // Learns the values of symbols from the argument that was passed for one of the graph's inputs.
  void bind(const Node& input, const Value& passed);

  // Returns the term's value as an integer or a real number, or nothing if the value is unknown.
  [[nodiscard]] std::optional<Value> evaluate(const Term& term) const;

  // Returns a view of this type in storage 0, or nothing if a size or a stride is unknown.
  [[nodiscard]] std::optional<View> evaluate(const TensorType& type) const;

  [[nodiscard]] bool empty() const { return values_.empty(); }

 private:
  std::unordered_map<std::string, Value> values_;
};

}  // namespace torchrepro::collector
