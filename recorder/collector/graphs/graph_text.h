#pragma once

#include "formats/trace.h"

// Reads the text in which Inductor keeps the graph that it compiled. The text looks like Python,
// and is only parsed: nothing in it is run. This is the one place that knows its form.
namespace torchrepro::collector {

// An expression.
struct Term {
  enum class Kind : uint8_t {
    kUnknown,
    kLiteral,    // A dtype, a layout or a memory format is its number, as in a trace.
    kName,       // Of a node, or of a symbol such as a size that varies.
    kAttribute,  // Of the graph's module: a constant tensor, or a graph within this one.
    kList,
    kItem,      // Of items[0], at items[1].
    kFunction,  // Or an operator, such as "+".
    kOp,        // With the name that a trace has: "aten::add.Tensor".
  };

  Kind kind = Kind::kUnknown;
  Value literal;
  std::string name;
  std::vector<Term> items;  // The last of a call's have the names in `keywords`.
  std::vector<std::string> keywords;
};

struct TensorType {
  DType dtype;
  std::vector<Term> sizes;
  std::vector<Term> strides;
  Device device;
};

struct Node {
  std::string name;
  Term value;
  std::optional<TensorType> tensor;
  std::optional<Term> number;    // If it is a size, or is computed from sizes.
  Frame source;                  // The innermost line that it came from. Its file may be empty.
  std::string code;              // The text of that line.
  bool has_lost_source = false;  // See cached_lines.h.
};

struct GraphText {
  std::vector<Node> inputs;
  std::vector<Node> nodes;
  std::vector<Term> outputs;
};

// Nothing if the text has another form. A line that cannot be read gives a node of unknown value.
std::optional<GraphText> parse_graph(const std::string& text);

}  // namespace torchrepro::collector
