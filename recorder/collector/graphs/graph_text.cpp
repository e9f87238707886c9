#include "recorder/collector/graphs/graph_text.h"

#include <torch/csrc/jit/frontend/parser.h>

#include <cmath>
#include <sstream>

#include "base/text.h"
#include "pytorch/ops/enumerators.h"

namespace torchrepro::collector {
namespace {

namespace jit = torch::jit;

// Removes the text up to and including the separator, and returns the part before the separator.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const size_t at = std::min(text.find(separator), text.size());
  const auto taken = text.substr(0, at);
  text.remove_prefix(std::min(at + separator.size(), text.size()));
  return taken;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

Term literal(Value value) { return {Term::Kind::kLiteral, std::move(value)}; }

// Returns a name such as "torch.ops.aten.add.Tensor", or an empty string for any other expression.
std::string dotted_name(const jit::Expr& expression) {
  if (expression.kind() == jit::TK_VAR) return jit::Var(expression).name().name();
  if (expression.kind() != '.') return "";
  const jit::Select select(expression);
  const auto owner = dotted_name(select.value());
  return owner.empty() ? "" : owner + "." + select.selector().name();
}

Term named(std::string_view name) {
  if (name == "inf") return literal({std::numeric_limits<double>::infinity()});
  if (name == "nan") return literal({std::nan("")});
  if (take_prefix(name, "self."))
    return {.kind = Term::Kind::kAttribute, .name = std::string(name)};
  if (!take_prefix(name, "torch.")) return {.kind = Term::Kind::kName, .name = std::string(name)};
  const auto code = ops::enumerator_code(name);
  return code ? literal({*code}) : Term();
}

Term term_of(const jit::Expr& expression);

std::vector<Term> terms_of(const jit::TreeList& trees) {
  std::vector<Term> terms;
  for (const auto& tree : trees) terms.push_back(term_of(jit::Expr(tree)));
  return terms;
}

// Converts a call such as `device(type='cuda', index=0)`.
Term device_from(const Term& call) {
  const auto* type = call.items.empty() ? nullptr : call.items[0].literal.as<std::string>();
  const auto* index = call.items.size() > 1 ? call.items[1].literal.as<int64_t>() : nullptr;
  if (type == nullptr || !is_identifier(*type)) return {};
  return literal({Device{*type, index != nullptr ? static_cast<int>(*index) : -1}});
}

Term call_of(const jit::Apply& apply) {
  Term call{Term::Kind::kFunction,
            {},
            dotted_name(apply.callee()),
            terms_of(apply.inputs().tree()->trees())};
  for (const auto& keyword : apply.attributes()) {
    call.keywords.push_back(keyword.name().name());
    call.items.push_back(term_of(keyword.value()));
  }
  if (call.name == "device") return device_from(call);
  std::string_view name = call.name;
  if (!take_prefix(name, "torch.ops.")) return call;
  const auto library = take_until(name, ".");
  if (name.ends_with(".default")) name = take_until(name, ".");
  call.name = std::string(library) + "::" + std::string(name);
  call.kind = Term::Kind::kOp;
  return call;
}

Term term_of(const jit::Expr& expression) {
  const auto& trees = expression.tree()->trees();
  switch (expression.kind()) {
    case jit::TK_NONE: return literal({});
    case jit::TK_TRUE: return literal({true});
    case jit::TK_FALSE: return literal({false});
    case jit::TK_STRINGLITERAL: return literal({jit::StringLiteral(expression).text()});
    case jit::TK_CONST: {
      const jit::Const number(expression);
      if (number.isComplex()) return {};
      return literal(number.isIntegral() ? Value{number.asIntegral()}
                                         : Value{number.asFloatingPoint()});
    }
    case jit::TK_VAR:
    case '.': return named(dotted_name(expression));
    case jit::TK_LIST_LITERAL:
    case jit::TK_TUPLE_LITERAL:
      return {.kind = Term::Kind::kList, .items = terms_of(trees[0]->trees())};
    // Only a dictionary's values matter: they are a Triton kernel's arguments.
    case jit::TK_DICT_LITERAL:
      return {.kind = Term::Kind::kList, .items = terms_of(trees[1]->trees())};
    case jit::TK_SUBSCRIPT:
      return {.kind = Term::Kind::kItem, .items = terms_of({trees[0], trees[1]->trees().at(0)})};
    case jit::TK_APPLY: return call_of(jit::Apply(expression));
    case jit::TK_UNARY_MINUS:
      return {
          Term::Kind::kFunction, {}, "*", {literal({int64_t{-1}}), term_of(jit::Expr(trees[0]))}};
    case '+':
    case '-':
    case '*':
    case '/':
    case '%':
    case jit::TK_POW:
    case jit::TK_FLOOR_DIV:
      return {Term::Kind::kFunction, {}, jit::kindToString(expression.kind()), terms_of(trees)};
    default: return {};
  }
}

// Parses one expression. A suffix such as `;  x = None` only frees a node, and is ignored.
Term parse_term(std::string_view text) {
  try {
    const std::string expression(text.substr(0, text.rfind(";  ")));
    return term_of(jit::Parser(std::make_shared<jit::Source>(expression)).parseExp());
  } catch (const std::exception&) {
    return {};
  }
}

// Converts an abbreviation such as "f32".
std::optional<DType> dtype_of(std::string_view abbreviation) {
  constexpr std::pair<std::string_view, std::string_view> kPrefixes[] = {
      {"b8", "bool"},   {"bf", "bfloat"}, {"f8", "float8_"}, {"f", "float"},
      {"c", "complex"}, {"i", "int"},     {"u", "uint"}};
  for (const auto& [prefix, word] : kPrefixes) {
    if (!take_prefix(abbreviation, prefix)) continue;
    const auto code = ops::enumerator_code(std::string(word).append(abbreviation));
    return code ? dtype_from_code(*code) : std::nullopt;
  }
  return std::nullopt;
}

// Reads a type such as "f32[s0, 4][4, 1]cuda:0" or "Sym(2 * s0)" into the node.
void read_type(std::string_view text, Node& node) {
  if (take_prefix(text, "Sym")) {
    node.number = parse_term(text);
    return;
  }
  const auto dtype = dtype_of(take_until(text, "["));
  const auto list = [](std::string_view items) {
    return parse_term("[" + std::string(items) + "]");
  };
  Term sizes = list(take_until(text, "]["));
  Term strides = list(take_until(text, "]"));
  const std::string device(take_until(text, ":"));
  if (!dtype || sizes.kind != Term::Kind::kList || strides.kind != Term::Kind::kList ||
      sizes.items.size() != strides.items.size() || !is_identifier(device)) {
    return;
  }
  node.tensor = {*dtype,
                 std::move(sizes.items),
                 std::move(strides.items),
                 {device, static_cast<int>(parse_integer(text).value_or(-1))}};
}

// Takes `name` or `name: "type"` off the front of the text.
Node take_declaration(std::string_view& text) {
  const size_t end = std::min(text.find_first_of(":,) "), text.size());
  Node node{std::string(text.substr(0, end))};
  text.remove_prefix(end);
  if (take_prefix(text, ": \"")) read_type(take_until(text, "\""), node);
  return node;
}

// Parses a comment such as "# File: /train.py:15 in forward, code: x = self.embed(ids)". Only the
// code remains in `comment`.
Frame take_source(std::string_view& comment) {
  take_until(comment, "File: ");
  const auto place = take_until(comment, ", code: ");
  const size_t in = place.rfind(" in ");
  const size_t colon = place.rfind(':', in);
  if (in == std::string_view::npos || colon == std::string_view::npos) return {};
  return {
      .file = std::string(place.substr(0, colon)),
      .function = std::string(place.substr(in + 4)),
      .line = static_cast<int>(parse_integer(place.substr(colon + 1, in - colon - 1)).value_or(0))};
}

}  // namespace

std::optional<GraphText> parse_graph(const std::string& text) {
  std::optional<GraphText> graph;
  Frame source;
  std::string code;
  std::istringstream lines(text);
  for (std::string whole; std::getline(lines >> std::ws, whole);) {
    std::string_view line = whole;
    if (!graph) {
      if (!take_prefix(line, "def forward(self")) continue;
      graph.emplace();
      while (take_prefix(line, ", ")) graph->inputs.push_back(take_declaration(line));
      if (!line.starts_with(')')) return std::nullopt;
    } else if (line.starts_with('#')) {
      source = take_source(line);
      code = line;
    } else if (take_prefix(line, "return ")) {
      Term outputs = parse_term(line);
      if (outputs.kind != Term::Kind::kList) return std::nullopt;
      graph->outputs = std::move(outputs.items);
      return graph;
    } else {
      Node node = take_declaration(line);
      if (!take_prefix(line, " = ")) return std::nullopt;
      node.value = parse_term(line);
      node.source = source;
      node.code = code;
      graph->nodes.push_back(std::move(node));
    }
  }
  return std::nullopt;
}

}  // namespace torchrepro::collector
