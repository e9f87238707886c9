#include "minimizer/export/kernel_script.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "formats/kernel_launch.h"
#include "minimizer/public_errors.h"
#include "minimizer/shareable_case.h"
#include "pytorch/ops/text_arguments.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/analysis/replay.h"
#include "replayer/engine/triton_helper.h"
#include "replayer/python_runner/python_language.h"
#include "replayer/python_runner/python_process.h"

namespace torchrepro::minimizer {
namespace {

// One tensor of the script. The values are Python expressions.
struct ScriptTensor {
  View view;
  int64_t elements = 0;  // The size of the storage.
  std::string fill = "0";
  std::vector<std::pair<int64_t, std::string>> values;  // By their offsets in the storage.
};

std::string python_number(const std::string& text) {
  return text.ends_with("nan") || text.ends_with("inf") ? fmt::format("float(\"{}\")", text) : text;
}

// Keeps the job's layout, and the values that stand out.
ScriptTensor as_in_job(const View& view, size_t tensor, const KernelFault& fault) {
  const int64_t item = info(view.dtype).size;
  ScriptTensor made{view, extent(view).end / item};
  const auto range = std::ranges::find(fault.values, tensor, &ValueRange::tensor);
  if (range != fault.values.end() && range->nans > 0) {
    made.fill = python_number("nan");
  } else if (fault.suspect && fault.suspect->tensor == tensor) {
    made.values = {{address_of(view, fault.suspect->position) / item,
                    python_number(to_string(fault.suspect->value))}};
  } else if (range != fault.values.end() && is_discrete(view.dtype) && range->least &&
             range->most) {
    made.values = {{view.offset, to_string(*range->least)},
                   {made.elements - 1, to_string(*range->most)}};
    std::erase_if(made.values, [](const auto& value) { return value.second == "0"; });
  }
  return made;
}

ScriptTensor as_shrunk(View view, int64_t storage_bytes, const nlohmann::json& shrunk) {
  const int64_t whole = storage_bytes / info(view.dtype).size;
  const auto& needed = shrunk.at("elements");
  const int64_t elements = needed.is_null() ? whole : needed.get<int64_t>();
  // A kernel gets only an address, so the tensor's layout does not matter.
  if (!needed.is_null() || !is_contiguous(view)) {
    const int64_t offset = needed.is_null() ? view.offset : 0;
    view = contiguous_view(view.storage, view.dtype, {elements - offset});
    view.offset = offset;
  }
  ScriptTensor made{view, elements, python_number(shrunk.at("fill"))};
  for (const auto& value : shrunk.at("values"))
    made.values.emplace_back(view.offset + value.at(0).get<int64_t>(), python_number(value.at(1)));
  return made;
}

class KernelScriptWriter {
 public:
  explicit KernelScriptWriter(const Capture& capture) : capture_(capture) {}

  // Writes the lines that make a tensor, and returns its variable.
  std::string define(std::string name, const ScriptTensor& tensor) {
    if (!is_identifier(name) || name == "torch") name = fmt::format("tensor{}", lines_.size());
    const View& view = tensor.view;
    const bool is_whole =
        view.offset == 0 && is_contiguous(view) && element_count(view.sizes) == tensor.elements;
    const Device& device = capture_.storages[view.storage].device;
    lines_.push_back(python_->assign(
        name, python_->filled(0, view.dtype, is_whole ? view.sizes : Shape{tensor.elements},
                              device.is_cpu() ? "" : device.type)));
    if (tensor.fill != "0") lines_.push_back(fmt::format("{}.fill_({})", name, tensor.fill));
    for (const auto& [offset, value] : tensor.values)
      lines_.push_back(fmt::format("{}.view(-1)[{}] = {}", name, offset, value));
    if (!is_whole) lines_.push_back(python_->assign(name, python_->strided(name, view)));
    script_.elements += tensor.elements;
    if (const int64_t count = std::ssize(tensor.values) + (tensor.fill != "0" ? 1 : 0); count > 0)
      script_.values_from_job.push_back(fmt::format("{} ({})", name, count_of(count, "value")));
    return name;
  }

  // Writes an argument of a custom op. `variables` has one entry for each tensor that is left.
  std::string expression(const Value& value, std::span<const std::string>& variables,
                         int depth = 0) const {
    if (value.as<View>() != nullptr && depth < 2)
      return std::exchange(variables, variables.subspan(1)).front();
    if (const auto* list = value.as<Value::List>()) {
      std::vector<std::string> items;
      for (const Value& item : *list) items.push_back(expression(item, variables, depth + 1));
      return python_->list(items, {});
    }
    const auto* device = value.as<Device>();
    return python_->constant(value, {}, device != nullptr && !device->is_cpu() ? device->type : "");
  }

  void note_private(std::string what) { script_.values_from_job.push_back(std::move(what)); }

  KernelScript finish(const std::string& head, const std::string& call) && {
    script_.text =
        fmt::format("{}\n\ndef main():\n    {}{}{}\n    torch.cuda.synchronize()\n\n\nmain()\n",
                    head, fmt::join(lines_, "\n    "), lines_.empty() ? "" : "\n    ", call);
    return std::move(script_);
  }

 private:
  const Capture& capture_;
  std::unique_ptr<python_runner::Language> python_ =
      python_runner::python_language(python_runner::Spelling::kExact, /*default_is_float32=*/true);
  std::vector<std::string> lines_;
  KernelScript script_;
};

// CUDA's errors end with lines of advice, so the last line need not name the error.
std::string error_line_of(const std::string& traceback) {
  const size_t error = traceback.rfind("Error: ");
  return error == std::string::npos
             ? last_line(traceback)
             : first_line(traceback.substr(traceback.rfind('\n', error) + 1));
}

std::string error_comment(const Failed& failure) {
  const auto error = public_library_error(failure.message);
  return error.empty() ? "" : "# The job failed with: " + python_runner::comment_text(error) + "\n";
}

KernelScript triton_script(const Capture& capture, const Failed& failure,
                           const nlohmann::json& smallest) {
  const Op& op = capture.ops[*failure.op];
  const KernelLaunch launch = launch_of(capture, op).value();
  const TritonKernel& kernel = *triton_kernel_of(capture, launch);
  const auto tensors = named_tensors_of(capture, op);
  KernelScriptWriter writer(capture);
  std::vector<std::string> arguments;
  for (const Value& argument : launch.triton.arguments)
    arguments.push_back(triton_expression(argument));
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, view, argument, is_written] = tensors[i];
    arguments[argument] = writer.define(
        name, smallest.is_null()
                  ? as_in_job(view, i, *failure.fault)
                  : as_shrunk(view, launch.triton.storage_bytes[i], smallest.at("tensors").at(i)));
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].find('\'') != std::string::npos)
      writer.note_private(printable(kernel.parameters[i].name) + " (a text)");
    if (launch.triton.arguments[i].as<View>() == nullptr ||
        arguments[i] != kernel.parameters[i].name ||
        (i > 0 && arguments[i - 1].find('=') != std::string::npos))
      arguments[i] = kernel.parameters[i].name + "=" + arguments[i];
  }
  const auto& access = failure.fault->access;
  if (access && access->kind == StrayAccess::Kind::kAssert) arguments.emplace_back("debug=True");
  const Shape grid = smallest.is_null() ? launch.triton.grid : smallest.at("grid").get<Shape>();
  // The comment must not be in the first two lines, where Python looks for an encoding declaration.
  return std::move(writer).finish(
      fmt::format("import torch\n\n# This script holds source code from the job: the kernel {} and "
                  "what it calls.\n{}{}",
                  python_runner::comment_text(kernel.name), error_comment(failure), kernel.source),
      fmt::format("{}[({})]({})", kernel.name, fmt::join(grid, ", "), fmt::join(arguments, ", ")));
}

KernelScript custom_op_script(const Capture& capture, const Failed& failure) {
  const Capture shared = shareable_case(keep_ops(capture, {*failure.op}), "");
  const Op& op = shared.ops[0];
  const Operator& called = operator_of(shared, op);
  KernelScriptWriter writer(shared);
  std::vector<std::string> variables;
  for (const NamedTensor& tensor : named_tensors_of(shared, op))
    variables.push_back(
        writer.define(tensor.name, as_in_job(tensor.view, variables.size(), *failure.fault)));
  std::span<const std::string> left = variables;
  std::vector<std::string> arguments;
  arguments.reserve(op.arguments.size());
  for (size_t i = 0; i < op.arguments.size(); ++i)
    arguments.push_back(called.parameters[i].name + "=" + writer.expression(op.arguments[i], left));
  std::string name = called.name;
  if (const size_t colons = name.find("::"); colons != std::string::npos)
    name.replace(colons, 2, ".");
  return std::move(writer).finish(
      fmt::format(
          "import torch\n\n# Import the module that defines {} here.\n{}{}", called.name,
          ops::has_only_public_texts(capture, capture.ops[*failure.op])
              ? ""
              : "# The job's text arguments are left out. Put them back before you run this.\n",
          error_comment(failure)),
      fmt::format("torch.ops.{}{}({})", name, called.overload.empty() ? "" : "." + called.overload,
                  fmt::join(arguments, ", ")));
}

}  // namespace

KernelScript kernel_script(const Capture& capture, const Failed& failure,
                           const nlohmann::json& smallest) {
  return is_opaque_launch(capture, capture.ops[*failure.op])
             ? triton_script(capture, failure, smallest)
             : custom_op_script(capture, failure);
}

std::string check_kernel_script(const std::string& path, const std::string& python,
                                int64_t memory) {
  constexpr double kSecondsForScript = 300;
  if (replay(Capture(), {.mode = Mode::kGpu, .quiet = true}).lacks_gpu())
    return "there is no GPU here";
  // Triton reads a kernel's source from its file.
  const auto starter = fmt::format("import os, runpy\nrunpy.run_path(os.fsdecode(b{}))",
                                   python_runner::string_literal(path));
  const auto printed =
      python_runner::PythonProcess(python, starter, {.device_type = "cuda"}, memory)
          .wait(kSecondsForScript);
  if (!printed) return "it was stopped before it ended";
  if (printed->empty()) return "it ran without an error";
  return is_made_by_kernel(*printed) || is_refused_launch(*printed)
             ? ""
             : "it ended with: " + printable(error_line_of(*printed));
}

}  // namespace torchrepro::minimizer
