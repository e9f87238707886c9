#include "replayer/python_runner/spellings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "pytorch/ops/python_calls.h"
#include "pytorch/ops/python_checks.h"

namespace torchrepro::python_runner {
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

// Joins the arguments from index `first` on. An argument that has its default value is left out,
// unless a later positional argument needs its place.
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

// Spells a recurrent op as a call of its torch.nn module, because the module's Python code makes
// the argument checks. The module makes new weights.
std::optional<std::string> spell_recurrent(const Operator& op, const Signature& signature,
                                           const std::vector<std::string>& arguments) {
  const auto* params = signature.find("params");
  const auto* weights = params != nullptr ? params->value.as<Value::List>() : nullptr;
  if (weights == nullptr || weights->size() < 2 || signature.find("batch_first") == nullptr)
    return std::nullopt;
  const View* first = (*weights)[0].as<View>();
  const View* second = (*weights)[1].as<View>();
  const auto module = first != nullptr && second != nullptr
                          ? ops::recurrent_module(op.name, first->sizes, second->sizes)
                          : std::nullopt;
  if (!module) return std::nullopt;
  const auto expression = [&](std::string_view name) {
    return arguments.at(signature.find(name) - signature.arguments.data());
  };
  auto options =
      fmt::format("{}, {}, {}", module->input_size, module->hidden_size, expression("num_layers"));
  for (const char* flag : {"batch_first", "bidirectional"}) {
    if (expression(flag) == "True") options += fmt::format(", {}=True", flag);
  }
  if (!module->nonlinearity.empty())
    options += fmt::format(", nonlinearity=\"{}\"", module->nonlinearity);
  if (module->proj_size > 0) options += fmt::format(", proj_size={}", module->proj_size);
  if (first->dtype != DType::kFloat32)
    options += fmt::format(", dtype=torch.{}", info(first->dtype).name);
  return fmt::format("torch.nn.{0}({1}).to({2}.device)({2}, {3})", module->name, options,
                     expression("input"), expression("hx"));
}

}  // namespace

std::optional<std::string> usual_spelling(const Operator& op, const Signature& signature,
                                          const std::vector<std::string>& arguments) {
  if (auto module = spell_recurrent(op, signature, arguments)) return module;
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

}  // namespace torchrepro::python_runner
