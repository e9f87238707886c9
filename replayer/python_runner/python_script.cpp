#include "replayer/python_runner/python_script.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <regex>

#include "base/text.h"
#include "replayer/analysis/verify/cases.h"
#include "replayer/python_runner/python_language.h"
#include "replayer/python_runner/snapshot_values.h"

namespace torchrepro::python_runner {
namespace {

using std::string;
using Lines = std::vector<string>;

// Removes the lines that define a tensor which no later line uses. For example, an RNN is spelled
// as a module, which makes new weights.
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

// Appends the definition of a Python function that returns a list.
void define(Lines& lines, const string& name, const Lines& parameters, const Lines& body,
            const Lines& returned) {
  lines.push_back(fmt::format("def {}({}):", name, fmt::join(parameters, ", ")));
  for (const auto& line : body) lines.push_back("    " + line);
  lines.push_back(fmt::format("    return [{}]\n", fmt::join(returned, ", ")));
}

// Returns the definitions of the script's functions `make_inputs` and `run_ops`.
Lines define_functions(const ScriptCase& script_case, const Language& python,
                       const std::vector<OutputId>& outputs) {
  const auto [inputs, parameters, ops, results] = write_functions(script_case, python, outputs);
  Lines lines;
  define(lines, "make_inputs", {}, inputs, parameters);
  define(lines, "run_ops", parameters, ops, results);
  return lines;
}

string call_of_ops(const ScriptCase& script_case) {
  if (!script_case.compiled) return "run_ops(*make_inputs())";
  const GraphRun* run = graph_run_of(script_case.capture, script_case.capture.ops.at(0));
  return fmt::format("torch.compile(run_ops{})(*make_inputs())",
                     run != nullptr && run->dynamic ? ", dynamic=True" : "");
}

// Returns the body of a script that runs the ops eagerly, and then compiled.
Lines compiling_statements(const ScriptCase& script_case, const Language& python) {
  Lines lines = define_functions(script_case, python, {});
  lines.emplace_back("run_ops(*make_inputs())");
  if (script_case.device_type != "cpu") lines.emplace_back("torch.accelerator.synchronize()");
  lines.push_back(fmt::format("print({}, flush=True)", string_literal(kPassesEagerly)));
  lines.push_back(call_of_ops(script_case));
  return lines;
}

// Returns the body of a script that asserts that the wrong output is close to its float64 value.
Lines comparing_statements(const ScriptCase& script_case, const Language& python) {
  const Difference& wrong = script_case.wrong.value();
  Lines lines = define_functions(script_case, python, {wrong.output});
  // The float64 reference needs a separate function if an op's arguments name a dtype or a device.
  // Only the calls of `wide` are used, so its inputs are zeroed to keep them short.
  ScriptCase wide{analysis::in_float_dtype(script_case.capture, DType::kFloat64)};
  for (Op& op : wide.capture.ops) {
    for (Snapshot& snapshot : op.snapshots) snapshot = filled(snapshot.view, 0);
  }
  const auto reference = write_functions(wide, python, {wrong.output});
  const bool is_same = reference.ops == write_functions(script_case, python, {wrong.output}).ops;
  if (!is_same)
    define(lines, "run_in_float64", reference.parameters, reference.ops, reference.results);
  lines.push_back(fmt::format(R"(def widen(tensor):
    wide = torch.promote_types(tensor.dtype, torch.float64)
    return tensor.cpu().to(wide if tensor.is_floating_point() or tensor.is_complex() else tensor.dtype)

[found] = {}
[expected] = {}(*map(widen, make_inputs()))
torch.testing.assert_close(widen(found), expected, rtol=0, atol={:.2g}, equal_nan=True,
                           msg=lambda details: {} + "\n" + details))",
                              call_of_ops(script_case), is_same ? "run_ops" : "run_in_float64",
                              wrong.allowed, string_literal(script_case.failure.message)));
  return lines;
}

}  // namespace

string python_script(const ScriptCase& script_case, Spelling spelling) {
  const auto& ops = script_case.capture.ops;
  // A usual spelling may return fewer results than the op does, so it is used only where no later
  // line needs the other results.
  const bool returns_enough =
      !script_case.compiled && !script_case.wrong && ops.size() == 1 &&
      (ops[0].watch.kind == Watch::Kind::kNone ||
       signature_of(script_case.capture, ops[0]).result_is_list.size() <= 1);
  const auto python = python_language(returns_enough ? spelling : Spelling::kExact,
                                      has_usual_default_dtype(script_case.capture));
  auto lines = script_case.wrong      ? comparing_statements(script_case, *python)
               : script_case.compiled ? compiling_statements(script_case, *python)
                                      : write_statements(script_case, *python);
  if (returns_enough && find_argument(script_case.capture, ops[0], "params") != nullptr)
    drop_unused_tensors(lines);
  if (script_case.device_type != "cpu" && !script_case.wrong) {
    lines.push_back(python->filled(0, DType::kFloat32, {1}, script_case.device_type) +
                    ".item()  # Waits for the device.");
  }
  // The comment must not be in the first two lines, where Python looks for an encoding declaration.
  return fmt::format("import torch\n\n# Fails with: {}\n{}\n",
                     comment_text(script_case.failure.message), fmt::join(lines, "\n"));
}

string script_that_saves(const ScriptCase& script_case, const std::vector<OutputId>& outputs,
                         int inputs, int results) {
  const auto python =
      python_language(Spelling::kExact, has_usual_default_dtype(script_case.capture), inputs);
  return fmt::format(R"(import ctypes, os, torch
{}
with open({}, "wb") as file:
    for output in run_ops(*make_inputs()) + {}:
        wide = output.cpu().to(torch.promote_types(output.dtype, torch.float64)).contiguous()
        file.write((ctypes.c_char * wide.nbytes).from_address(wide.data_ptr()))
)",
                     fmt::join(define_functions(script_case, *python, outputs), "\n"), results,
                     call_of_ops(script_case));
}

}  // namespace torchrepro::python_runner
