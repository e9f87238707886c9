#include "replayer/python_runner/compile_trial.h"

#include <algorithm>
#include <regex>
#include <sstream>

#include "base/signals.h"
#include "base/text.h"
#include "formats/facts.h"
#include "pytorch/ops/text_arguments.h"
#include "replayer/python_runner/cut.h"
#include "replayer/python_runner/local_folders.h"
#include "replayer/python_runner/python_process.h"
#include "replayer/python_runner/python_script.h"
#include "replayer/python_runner/signature.h"
#include "replayer/python_runner/snapshot_values.h"

namespace torchrepro::python_runner {
namespace {

using Result = CompiledTrial::Result;

// A device error does not say which run of a compiled graph failed, so several runs are tried. Each
// costs a compilation.
constexpr size_t kMaxRuns = 8;

// A script holds its tensors as literals, so a tensor with more elements is replaced by zeros.
constexpr int64_t kMaxFloats = 1 << 12;
constexpr int64_t kMaxIntegers = 1 << 18;

// Drops the parts of an Inductor kernel's error that differ between compilations. For example,
// "kernel, <file>:<line>, index out of bounds: 0 <= tmp7 < 10L" becomes "index out of bounds".
std::string without_generated_names(const std::string& line) {
  static const std::regex in_kernel(R"(\w+, /\S+:\d+, ([^:]+).*)");
  return std::regex_replace(line.substr(0, 1000), in_kernel, "$1");
}

std::string error_of_job(const Capture& capture) {
  std::string error = fact(capture, facts::kUncaught);
  for (const Op& op : capture.ops) {
    if (op.graph_run != 0 && op.ending == Ending::kRaised) error = op.error;
  }
  if (error.empty()) {
    error = capture.end.signal != 0 ? "crashed with " + signal_name(capture.end.signal)
                                    : fact(capture, facts::kReported);
  }
  return without_local_folders(without_generated_names(first_line(error)));
}

// Cuts out the ops that belong to one run of a compiled graph.
std::optional<ScriptCase> cut_run(const Capture& capture, uint32_t run,
                                  const ReplayOptions& options) {
  Subset ops;
  for (size_t index = 0; index < capture.ops.size(); ++index) {
    const Op& op = capture.ops[index];
    if (op.graph_run == run && may_be_compiled(capture, op)) ops.push_back(index);
  }
  auto cut = ops.empty() ? std::nullopt
                         : cut_out(capture, ops, options.in_mode(Mode::kCpu), Depth::kKnown);
  if (!cut) return std::nullopt;
  for (Op& op : cut->ops) {
    for (Snapshot& snapshot : op.snapshots) {
      const View& view = snapshot.view;
      if (element_count(view.sizes) > (is_discrete(view.dtype) ? kMaxIntegers : kMaxFloats))
        snapshot = filled(view, 0);
    }
  }
  const std::string device_type = device_type_of(*cut);
  return ScriptCase{.capture = std::move(*cut), .device_type = device_type, .compiled = true};
}

}  // namespace

// The compiler writes an op's text arguments into the code that it builds, so only texts that
// PyTorch defines are allowed. A random op would give the eager and the compiled run different
// numbers, so it is left out and its result becomes an input.
bool may_be_compiled(const Capture& capture, const Op& op) {
  return !op.random && may_be_exported(operator_of(capture, op)) &&
         ops::has_only_public_texts(capture, op);
}

std::string device_type_of(const Capture& ops) {
  const auto accelerator =
      std::ranges::find_if_not(ops.storages, &Device::is_cpu, &Storage::device);
  return accelerator != ops.storages.end() ? accelerator->device.type : "cpu";
}

CompileTrial::CompileTrial(const Capture& capture, std::string python)
    : capture_(capture), python_(std::move(python)), error_(error_of_job(capture)) {}

CompiledTrial CompileTrial::interpret_output(const std::string& printed) const {
  if (printed.empty()) return {Result::kPasses};
  const size_t passed = printed.find(kPassesEagerly);
  if (passed == std::string::npos)
    return {Result::kInconclusive, "its ops fail without torch.compile too: " + last_line(printed)};
  const bool was_device_fault = capture_.end.kind == ProcessEnd::Kind::kDeviceFault;
  const auto wanted = without_numbers(error_);
  std::string other_error = last_line(printed);
  std::istringstream lines(printed.substr(passed));
  for (std::string line; std::getline(lines, line);) {
    const auto error = without_local_folders(without_generated_names(first_line(line)));
    // Report the script's line, because the job may have added private text to its error.
    if (was_device_fault
            ? is_error_of_kind(line, ErrorKind::kDeviceFault)
            : !wanted.empty() && without_numbers(error).find(wanted) != std::string::npos) {
      return {Result::kFailsAsInJob, error};
    }
    if (!line.starts_with(' ') && line.find("Error: ") != std::string::npos) other_error = line;
  }
  return {Result::kInconclusive,
          "torch.compile fails here in a way that it did not in the job: " + other_error};
}

CompiledTrial CompileTrial::run(const ScriptCase& ops, const ReplayOptions& options) const {
  const auto script = python_script(ops, Spelling::kExact);
  const auto printed = PythonProcess(python_, script, ops, options.memory).wait(options.timeout);
  if (!printed) return {Result::kInconclusive, "it was stopped before it ended"};
  return interpret_output(*printed);
}

std::optional<CompileTrial::Found> CompileTrial::find(const ReplayOptions& options,
                                                      bool has_gpu) const {
  auto runs = suspect_compiled_runs(capture_);
  runs.resize(std::min(runs.size(), kMaxRuns));
  std::optional<Found> found;
  for (const uint32_t number : runs) {
    auto ops = cut_run(capture_, number, options);
    if (ops && ops->device_type != "cpu" && !has_gpu) return std::nullopt;
    const auto trial =
        ops ? run(*ops, options)
            : CompiledTrial{Result::kInconclusive, "its ops could not be cut out of the step"};
    if (trial.result == Result::kFailsAsInJob) {
      ops->failure = {.op = ops->capture.ops.size() - 1, .message = trial.detail};
      return Found{trial, std::move(ops)};
    }
    if (!found || trial.result == Result::kInconclusive) found = {trial};
  }
  return found;
}

}  // namespace torchrepro::python_runner
