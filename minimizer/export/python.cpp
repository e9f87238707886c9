#include <fmt/format.h>
#include <fmt/ranges.h>

#include <regex>

#include "base/text.h"
#include "minimizer/export/python_language.h"
#include "minimizer/operands.h"
#include "replayer/analysis/verify/cases.h"

namespace torchrepro::minimizer {
namespace {

using std::string;
using Lines = std::vector<string>;

// Such as the weights of a module that makes its own.
void drop_unused_tensors(std::vector<string>& lines) {
  for (size_t i = lines.size(); i-- > 0;) {
    const size_t end = lines[i].find(" = ");
    if (end == string::npos || !is_identifier(lines[i].substr(0, end)) ||
        lines[i].starts_with("result"))
      continue;
    const std::regex use("\\b" + lines[i].substr(0, end) + "\\b");
    const auto uses_it = [&](const string& line) { return std::regex_search(line, use); };
    if (std::ranges::none_of(std::span(lines).subspan(i + 1), uses_it))
      lines.erase(lines.begin() + static_cast<ptrdiff_t>(i));
  }
}

bool has_usual_default_dtype(const Capture& capture) {
  return std::ranges::count(capture.ops, DType::kFloat32, &Op::default_dtype) ==
         std::ssize(capture.ops);
}

void define(Lines& lines, const string& name, const Lines& parameters, const Lines& body,
            const Lines& returned) {
  lines.push_back(fmt::format("def {}({}):", name, fmt::join(parameters, ", ")));
  for (const auto& line : body) lines.push_back("    " + line);
  lines.push_back(fmt::format("    return [{}]\n", fmt::join(returned, ", ")));
}

// `make_inputs` and `run_ops`.
Lines define_functions(const Minimized& minimized, const Language& python,
                       const std::vector<OutputId>& outputs) {
  const auto [inputs, parameters, ops, results] = write_functions(minimized, python, outputs);
  Lines lines;
  define(lines, "make_inputs", {}, inputs, parameters);
  define(lines, "run_ops", parameters, ops, results);
  return lines;
}

string call_of_ops(const Minimized& minimized) {
  if (!minimized.compiled) return "run_ops(*make_inputs())";
  const GraphRun* run = graph_run_of(minimized.capture, minimized.capture.ops.at(0));
  return fmt::format("torch.compile(run_ops{})(*make_inputs())",
                     run != nullptr && run->dynamic ? ", dynamic=True" : "");
}

Lines compiling_statements(const Minimized& minimized, const Language& python) {
  Lines lines = define_functions(minimized, python, {});
  lines.emplace_back("run_ops(*make_inputs())");
  if (minimized.device_type != "cpu") lines.emplace_back("torch.accelerator.synchronize()");
  lines.push_back(fmt::format("print({}, flush=True)", string_literal(kPassesEagerly)));
  lines.push_back(call_of_ops(minimized));
  return lines;
}

Lines comparing_statements(const Minimized& minimized, const Language& python) {
  const Difference& wrong = minimized.wrong.value();
  Lines lines = define_functions(minimized, python, {wrong.output});
  // Only its ops are used, and those need another spelling if one names a dtype or a device.
  Minimized wide{analysis::in_float_dtype(minimized.capture, DType::kFloat64)};
  for (Op& op : wide.capture.ops) {
    for (Snapshot& snapshot : op.snapshots) snapshot = filled(snapshot.view, 0);
  }
  const auto reference = write_functions(wide, python, {wrong.output});
  const bool is_same = reference.ops == write_functions(minimized, python, {wrong.output}).ops;
  if (!is_same)
    define(lines, "run_in_float64", reference.parameters, reference.ops, reference.results);
  lines.push_back(fmt::format(R"(def widen(tensor):
    wide = torch.promote_types(tensor.dtype, torch.float64)
    return tensor.cpu().to(wide if tensor.is_floating_point() or tensor.is_complex() else tensor.dtype)

[found] = {}
[expected] = {}(*map(widen, make_inputs()))
torch.testing.assert_close(widen(found), expected, rtol=0, atol={:.2g}, equal_nan=True,
                           msg=lambda details: {} + "\n" + details))",
                              call_of_ops(minimized), is_same ? "run_ops" : "run_in_float64",
                              wrong.allowed, string_literal(minimized.failure.message)));
  return lines;
}

}  // namespace

string python_script(const Minimized& minimized, Spelling spelling) {
  const auto& ops = minimized.capture.ops;
  // The usual functions return less than the ops do, and later lines may need the rest.
  const bool returns_enough = !minimized.compiled && !minimized.wrong && ops.size() == 1 &&
                              (ops[0].watch.kind == Watch::Kind::kNone ||
                               signature_of(minimized.capture, ops[0]).result_is_list.size() <= 1);
  const auto python = python_language(returns_enough ? spelling : Spelling::kExact,
                                      has_usual_default_dtype(minimized.capture));
  auto lines = minimized.wrong      ? comparing_statements(minimized, *python)
               : minimized.compiled ? compiling_statements(minimized, *python)
                                    : write_statements(minimized, *python);
  if (returns_enough && find_argument(minimized.capture, ops[0], "params") != nullptr)
    drop_unused_tensors(lines);
  if (minimized.device_type != "cpu" && !minimized.wrong) {
    lines.push_back(python->filled(0, DType::kFloat32, {1}, minimized.device_type) +
                    ".item()  # Waits for the device.");
  }
  // The comment stays out of the first two lines, where Python would look in it for an encoding.
  return fmt::format("import torch\n\n# Fails with: {}\n{}\n",
                     comment_text(minimized.failure.message), fmt::join(lines, "\n"));
}

string script_that_saves(const Minimized& minimized, const std::vector<OutputId>& outputs,
                         int inputs, int results) {
  const auto python =
      python_language(Spelling::kExact, has_usual_default_dtype(minimized.capture), inputs);
  return fmt::format(R"(import ctypes, os, torch
{}
with open({}, "wb") as file:
    for output in run_ops(*make_inputs()) + {}:
        wide = output.cpu().to(torch.promote_types(output.dtype, torch.float64)).contiguous()
        file.write((ctypes.c_char * wide.nbytes).from_address(wide.data_ptr()))
)",
                     fmt::join(define_functions(minimized, *python, outputs), "\n"), results,
                     call_of_ops(minimized));
}

}  // namespace torchrepro::minimizer
