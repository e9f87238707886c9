#pragma once

#include "formats/trace.h"

// Parses the text in which Inductor keeps a compiled graph. The text looks like Python, but it is
// never executed. No other code knows the text's format. The collector calls the parser in its own
// process.
namespace torchrepro::collector {

// An expression.
struct Term {
  enum class Kind : uint8_t {
    kUnknown,
    kLiteral,    // A constant. A dtype, a layout or a memory format is its number, as in a trace.
    kName,       // The name of a node, or of a symbol such as a dynamic size.
    kAttribute,  // An attribute of the graph's module: a constant tensor or a nested graph.
    kList,
    kItem,      // The subscript items[0][items[1]].
    kFunction,  // A call of a function, or of an arithmetic operator such as "+".
    kOp,        // A call of an op, named as in a trace: "aten::add.Tensor".
  };

  Kind kind = Kind::kUnknown;
  Value literal;
  std::string name;
  // The arguments of a call, or the elements of a list. Keyword arguments come last, and `keywords`
  // holds their names.
  std::vector<Term> items;
  std::vector<std::string> keywords;
};

struct TensorType {
  DType dtype;
  std::vector<Term> sizes;
  std::vector<Term> strides;
  Device device;
};

// One input of the graph, or one assignment in the graph's body.
struct Node {
  std::string name;
  Term value;
  std::optional<TensorType> tensor;
  std::optional<Term> number;  // Set if the node is a size, or is computed from sizes.
  Frame source;                // The innermost line that the node came from. The file may be empty.
  std::string code;            // The text of that line.
  bool has_lost_source = false;  // The node's line was ambiguous: see cached_lines.h.
};

struct GraphText {
  std::vector<Node> inputs;
  std::vector<Node> nodes;
  std::vector<Term> outputs;
};

// Returns nothing if the text has an unknown format. An expression that cannot be parsed gives a
// node of unknown value.
std::optional<GraphText> parse_graph(const std::string& text);

}  // namespace torchrepro::collector
