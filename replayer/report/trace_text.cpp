#include "replayer/report/trace_text.h"

#include <sstream>

#include "base/overloaded.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "formats/python_error_text.h"
#include "pytorch/ops/display_name.h"
#include "pytorch/ops/enumerators.h"
#include "pytorch/ops/names.h"

namespace torchrepro {

std::string short_name(const Operator& op) { return printable(ops::display_name(op.name)); }

std::string short_name(const Capture& capture, const Op& op) {
  return printable(ops::display_name(capture, op));
}

std::string at_place(const Capture& capture, const Op& op) {
  const Frame* frame = source_of(capture, op);
  return frame != nullptr ? " at " + place_of(capture, *frame) : "";
}

std::string at_calling_place(const Capture& capture, size_t index) {
  // A device's backward pass runs on a thread with no Python frames, while the caller waits.
  const bool in_backward = capture.ops[index].phase == Phase::kBackward;
  while (index > 0 && capture.ops[index].phase == Phase::kBackward) --index;
  const Frame* frame = source_of(capture, capture.ops[index].frame);
  if (frame == nullptr) return "";
  const auto traceback = fact(capture, facts::kTraceback);
  if (in_backward && !traceback.empty() && !traceback_has_line(traceback, frame->file, frame->line))
    return "";
  return " at " + place_of(capture, *frame);
}

std::string describe_ops(const Capture& capture, const std::vector<size_t>& ops) {
  std::vector<std::string> parts;
  const size_t shown = std::min(ops.size(), kMostListed);
  for (size_t i = 0; i < shown; ++i) {
    const Op& op = capture.ops[ops[i]];
    const auto place = at_place(capture, op);
    const bool ends_line = i + 1 == shown || at_place(capture, capture.ops[ops[i + 1]]) != place;
    parts.push_back(short_name(capture, op) + (ends_line ? place : ""));
  }
  if (shown < ops.size()) parts.push_back(fmt::format("and {} more", ops.size() - shown));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_position(const Shape& position) {
  return position.empty() ? "" : fmt::format("[{}]", fmt::join(position, ", "));
}

std::string_view name_of(Phase phase) {
  return phase == Phase::kForward    ? "forward"
         : phase == Phase::kBackward ? "backward"
                                     : "optimizer";
}

std::string reported_line(const Capture& capture) {
  auto line = first_line(fact(capture, facts::kReported));
  if (const auto uncaught = fact(capture, facts::kUncaught); !uncaught.empty())
    line += ", after " + first_line(uncaught);
  return printable(line.substr(0, 300));
}

std::string place_of(const Capture& capture, const Frame& frame) {
  const auto folder = fact(capture, facts::kDirectory) + "/";
  const bool inside = folder.size() > 1 && frame.file.starts_with(folder);
  return fmt::format("{}:{}", printable(frame.file.substr(inside ? folder.size() : 0)), frame.line);
}

std::string describe_source(const Capture& capture, const Frame& frame, const std::string& before) {
  std::string text = before + place_of(capture, frame) + "  ";
  const std::string next_line = "\n" + std::string(std::min<size_t>(text.size(), 40), ' ');
  std::istringstream lines(frame.text);
  const char* separator = "";
  for (std::string line; std::getline(lines, line); separator = next_line.c_str())
    text.append(separator).append(printable(line));
  return text;
}

std::string_view parameter_display_name(std::string_view name) {
  return name == "self" ? "input" : name;
}

std::string describe_value(const Value& value) {
  const auto tensor = [](DType dtype, const Shape& sizes) {
    return fmt::format("{}[{}]", info(dtype).name, fmt::join(sizes, ", "));
  };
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
          [&](const View& held) { return tensor(held.dtype, held.sizes); },
          [&](const Sparse& held) {
            return "sparse " + tensor(held.parts.back().dtype, held.sizes);
          },
          [](const Opaque& held) { return "<" + printable(held.what) + ">"; },
          [](const Value::List& held) { return "[" + list_of(held, describe_value) + "]"; },
          [](auto number) { return fmt::format("{}", number); },
      },
      value.data);
}

std::string describe_call(const Capture& capture, const Op& op) {
  if (const auto launch = launch_of(capture, op))
    return short_name(capture, op) + ", on " + describe_value({launch->inputs});
  std::vector<std::string> parts;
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
  return fmt::format("{}({})", short_name(capture, op), fmt::join(parts, ", "));
}

}  // namespace torchrepro
