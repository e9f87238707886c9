#include "replayer/report/trace_text.h"

#include <sstream>

#include "base/overloaded.h"
#include "base/text.h"
#include "formats/kernel_launch.h"
#include "pytorch/ops/display_name.h"
#include "pytorch/ops/enumerators.h"

namespace torchrepro {

std::string place_of(const SourceLocation& source) {
  return fmt::format("{}:{}", printable(source.short_file), source.line);
}

std::string at_place(const std::optional<SourceLocation>& source) {
  return source ? " at " + place_of(*source) : "";
}

std::string describe_source(const SourceLocation& source, const std::string& prefix) {
  std::string text = prefix + place_of(source) + "  ";
  const std::string next_line = "\n" + std::string(std::min<size_t>(text.size(), 40), ' ');
  std::istringstream lines(source.statement);
  const char* separator = "";
  for (std::string line; std::getline(lines, line); separator = next_line.c_str())
    text.append(separator).append(printable(line));
  return text;
}

std::string describe_where(const OpSummary& op) {
  if (!op.source) return "";
  return describe_source(*op.source, op.source_is_of_forward_op ? "in the backward pass of " : "");
}

std::string describe_op(const OpSummary& op) {
  return printable(op.display_name) + at_place(op.source);
}

std::string describe_ops(const std::vector<OpSummary>& ops) {
  std::vector<std::string> parts;
  const size_t shown = std::min(ops.size(), kMostListed);
  for (size_t i = 0; i < shown; ++i) {
    const bool ends_line = i + 1 == shown || at_place(ops[i + 1].source) != at_place(ops[i].source);
    parts.push_back(ends_line ? describe_op(ops[i]) : printable(ops[i].display_name));
  }
  if (shown < ops.size()) parts.push_back(fmt::format("and {} more", ops.size() - shown));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_position(const Shape& position) {
  return position.empty() ? "" : fmt::format("[{}]", fmt::join(position, ", "));
}

std::string at_position(const Shape& position) {
  return position.empty() ? "" : " at " + describe_position(position);
}

std::string_view name_of(Phase phase) {
  return phase == Phase::kForward    ? "forward"
         : phase == Phase::kBackward ? "backward"
                                     : "optimizer";
}

std::string_view parameter_display_name(std::string_view name) {
  return name == "self" ? "input" : name;
}

std::string describe_tensor(DType dtype, const Shape& sizes) {
  return fmt::format("{}[{}]", info(dtype).name, fmt::join(sizes, ", "));
}

std::string describe_value(const Value& value) {
  return std::visit(
      Overloaded{
          [](Value::None) -> std::string { return "None"; },
          [](bool held) -> std::string { return held ? "True" : "False"; },
          [](std::complex<double> held) {
            return fmt::format("{}{:+}j", held.real(), held.imag());
          },
          [](const std::string& held) { return "'" + printable(held.substr(0, 60)) + "'"; },
          [](const Device& held) {
            return held.index < 0 ? held.type : fmt::format("{}:{}", held.type, held.index);
          },
          [](const View& held) { return describe_tensor(held.dtype, held.sizes); },
          [](const Sparse& held) {
            return "sparse " + describe_tensor(held.parts.back().dtype, held.sizes);
          },
          [](const Opaque& held) { return "<" + printable(held.what) + ">"; },
          [](const Value::List& held) { return "[" + list_of(held, describe_value) + "]"; },
          [](auto number) { return fmt::format("{}", number); },
      },
      value.data);
}

std::string describe_call(const Capture& capture, const Op& op) {
  const auto name = printable(ops::display_name(capture, op));
  std::vector<std::string> parts;
  if (const auto launch = launch_of(capture, op)) {
    const TritonKernel* kernel = triton_kernel_of(capture, *launch);
    if (kernel == nullptr) return name + ", on " + describe_value({launch->inputs});
    for (size_t i = 0; i < kernel->parameters.size(); ++i) {
      const Value& argument = launch->triton.arguments[i];
      const auto* expression = argument.as<std::string>();
      parts.push_back(printable(kernel->parameters[i].name) + "=" +
                      (expression != nullptr
                           ? (expression->empty() ? "..." : printable(expression->substr(0, 60)))
                           : describe_value(argument)));
    }
    return fmt::format("{}[({})]({})", printable(kernel->name),
                       fmt::join(launch->triton.grid, ", "), fmt::join(parts, ", "));
  }
  const auto& parameters = operator_of(capture, op).parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (op.arguments[i].as<Value::None>() != nullptr) continue;
    const auto* code = op.arguments[i].as<int64_t>();
    const auto names =
        code != nullptr ? ops::enumerator_names(operator_of(capture, op), parameters[i].name, *code)
                        : std::nullopt;
    parts.push_back(parameters[i].name + "=" +
                    (names ? std::string(names->python) : describe_value(op.arguments[i])));
  }
  return fmt::format("{}({})", name, fmt::join(parts, ", "));
}

}  // namespace torchrepro
