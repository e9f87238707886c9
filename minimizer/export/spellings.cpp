#include "minimizer/export/spellings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ops/python_calls.h"

namespace torchrepro::minimizer {
namespace {

std::string spell_functional(const ops::Functional& row, const Signature& signature,
                             const std::vector<std::string>& arguments) {
  const auto expression = [&](std::string_view name) {
    return arguments.at(signature.find(name) - signature.arguments.data());
  };
  std::vector<std::string> parts;
  for (const auto name : row.positional) {
    if (!name.empty()) parts.push_back(expression(name));
  }
  for (const auto& [name, usual, words] : row.keywords) {
    if (name.empty()) continue;
    auto text = expression(name);
    for (size_t code = 0; code < words.size() && !words[0].empty(); ++code) {
      if (text == std::to_string(code)) text = fmt::format("\"{}\"", words[code]);
    }
    if (text != usual) parts.push_back(fmt::format("{}={}", name, text));
  }
  return fmt::format("torch.nn.functional.{}({})", row.function, fmt::join(parts, ", "));
}

// Arguments at their defaults are left out where they can be.
std::string argument_list(const Signature& signature, const std::vector<std::string>& arguments,
                          size_t first) {
  size_t positional = 0;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!signature.arguments[i].keyword_only && !signature.arguments[i].is_default)
      positional = i + 1;
  }
  std::vector<std::string> parts;
  for (size_t i = first; i < arguments.size(); ++i) {
    const auto& argument = signature.arguments[i];
    if (i < positional) {
      parts.push_back(arguments[i]);
    } else if (!argument.is_default) {
      parts.push_back(argument.name + "=" + arguments[i]);
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string spell_indexing(const Signature& signature, const std::vector<std::string>& arguments) {
  std::string indices = arguments[1].substr(1, arguments[1].size() - 2);
  for (size_t at = 0; (at = indices.find("None", at)) != std::string::npos;)
    indices.replace(at, 4, ":");
  const auto selected = fmt::format("{}[{}]", arguments[0], indices);
  return signature.find("values") == nullptr ? selected : selected + " = " + arguments[2];
}

}  // namespace

std::optional<std::string> usual_spelling(const Operator& op, const Signature& signature,
                                          const std::vector<std::string>& arguments) {
  const ops::PythonCall call = ops::python_call_of(op);
  if (const auto* row = std::get_if<const ops::Functional*>(&call))
    return spell_functional(**row, signature, arguments);
  if (const auto* function = std::get_if<ops::Function>(&call))
    return fmt::format("{}({})", function->path, argument_list(signature, arguments, 0));
  if (const auto* method = std::get_if<ops::Method>(&call))
    return fmt::format("{}.{}({})", arguments[0], method->name,
                       argument_list(signature, arguments, 1));
  const auto* accumulate = signature.find("accumulate");
  if (std::holds_alternative<ops::Indexing>(call) &&
      (accumulate == nullptr || accumulate->is_default))
    return spell_indexing(signature, arguments);
  return std::nullopt;
}

std::string exact_spelling(const Operator& op, const Signature& signature,
                           const std::vector<std::string>& arguments) {
  std::string path = op.name;
  path.replace(path.find("::"), 2, ".");
  const auto overload = op.overload.empty() || op.overload == "from" ? "" : "." + op.overload;
  return fmt::format("torch.ops.{}{}({})", path, overload, argument_list(signature, arguments, 0));
}

}  // namespace torchrepro::minimizer
