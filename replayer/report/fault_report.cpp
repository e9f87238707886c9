#include <algorithm>
#include <sstream>

#include "base/python_source.h"
#include "base/text.h"
#include "formats/kernel_launch.h"
#include "formats/process_end.h"
#include "replayer/report/report_parts.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

// Translates a line of the kernel's module to the line of the file that the kernel came from.
SourceLocation location_in_kernel(const Capture& capture, const Op& op, int line) {
  const auto launch = launch_of(capture, op);
  const TritonKernel* kernel = launch ? triton_kernel_of(capture, *launch) : nullptr;
  Frame frame;
  if (kernel == nullptr || line < 0 || line > 1 << 29) return location_of(capture, frame);
  for (const auto& [source_line, file, first_line] : kernel->parts) {
    if (source_line <= line) frame = {.file = file, .line = first_line + (line - source_line)};
  }
  std::vector<std::string> lines;
  std::istringstream source(kernel->source);
  for (std::string text; std::getline(source, text);) lines.push_back(text);
  frame.text = PythonSource(std::move(lines)).statement_at(line);
  return location_of(capture, frame);
}

StrayAccessReport report_access(const Capture& capture, const Op& op, const KernelFault& fault) {
  const StrayAccess& access = *fault.access;
  StrayAccessReport report{access.kind, location_in_kernel(capture, op, access.line),
                           access.program};
  if (access.kind == StrayAccess::Kind::kAssert) return report;
  const NamedTensor tensor = named_tensors_of(capture, op).at(access.tensor);
  const View& view = tensor.view;
  report.tensor = tensor.name;
  report.element = access.element;
  report.elements = extent(view).size() / info(view.dtype).size;
  report.distance = access.distance;
  report.overflow = access.overflow;
  report.overflow_source = location_in_kernel(capture, op, access.overflow_line);
  const auto* row = fault.suspect ? std::get_if<int64_t>(&fault.suspect->value) : nullptr;
  if (row != nullptr && view.sizes.size() > 1 && view.strides[0] > 0) {
    const int64_t length = view.strides[0];
    if (access.element / length - (access.element % length < 0 ? 1 : 0) == *row)
      report.row = {*row, view.sizes[0]};
  }
  return report;
}

std::string describe_novelty(const Novelty& novelty) {
  const auto earlier = novelty.least == novelty.most
                           ? std::to_string(novelty.least)
                           : fmt::format("{} to {}", novelty.least, novelty.most);
  const auto dtype = [](int64_t code) { return info(dtype_from_code(code).value()).name; };
  switch (novelty.kind) {
    case Novelty::Kind::kDtype:
      return fmt::format("is {}, and was {}", dtype(novelty.value), dtype(novelty.least));
    case Novelty::Kind::kDims:
      return fmt::format("has {} dimensions, and had {}", novelty.value, earlier);
    case Novelty::Kind::kSize:
      return fmt::format("has size {} in dimension {}, and had {}", novelty.value, novelty.dim,
                         earlier);
    case Novelty::Kind::kStrides: return "is not contiguous, and was contiguous";
    case Novelty::Kind::kAlignment: break;
  }
  return fmt::format("is aligned to only {} bytes, and was aligned to {}", novelty.value,
                     novelty.least);
}

// Returns a sentence for each way in which the running call differed from the earlier calls.
// `tensors` names the call's arguments, as far as their names are known.
std::vector<std::string> describe_novelties(const DeviceStop& stop,
                                            const std::vector<NamedTensor>& tensors) {
  std::vector<std::string> sentences;
  for (const Novelty& novelty : stop.novelties) {
    const auto tensor = std::ranges::find(tensors, novelty.argument, &NamedTensor::argument);
    sentences.push_back(fmt::format("{} {} in all {} earlier calls.",
                                    tensor != tensors.end()
                                        ? "`" + tensor->name + "`"
                                        : fmt::format("Argument {}", novelty.argument + 1ULL),
                                    describe_novelty(novelty), novelty.earlier_calls));
  }
  return sentences;
}

std::string summarize_fault(const FailureReport& report) {
  using enum KernelFault::Evidence;
  const KernelFaultReport& fault = *report.fault;
  const std::string& name =
      report.op->is_opaque_launch ? report.op->public_name : report.op->display_name;
  if (const auto& access = fault.access) {
    constexpr const char* kVerbs[] = {"read", "wrote", "updated memory"};
    if (access->kind == StrayAccess::Kind::kAssert) return "an assertion in " + name + " failed";
    return fmt::format("{} {} outside `{}`", name, kVerbs[static_cast<size_t>(access->kind)],
                       access->tensor);
  }
  if (fault.evidence == kFreedMemory) return "a CUDA graph used memory that the job had freed";
  if (fault.evidence == kRefusedLaunch) return "CUDA refused to launch " + name;
  return fmt::format("{} faulted with \"{}\"", name, report.message);
}

}  // namespace

void add_kernel_fault(FailureReport& report, const Capture& capture, const Failed& failure) {
  const Op& op = capture.ops[*failure.op];
  const KernelFault& found = *failure.fault;
  const auto tensors = named_tensors_of(capture, op);
  KernelFaultReport& fault = report.fault.emplace();
  fault.evidence = found.evidence;
  fault.programs_checked = found.programs_checked;
  fault.not_checked = found.not_checked;
  if (const auto launch = launch_of(capture, op)) {
    double programs = 1;
    for (const int64_t size : launch->triton.grid) programs *= static_cast<double>(size);
    fault.programs = static_cast<int64_t>(std::min(programs, 1e18));
  }
  for (const ValueRange& values : found.values)
    fault.arguments.push_back({tensors[values.tensor].name, values});
  if (found.access) fault.access = report_access(capture, op, found);
  if (found.evidence == KernelFault::Evidence::kRefusedLaunch) {
    fault.grid = find_oversized_grid(capture, op);
  } else if (found.evidence == KernelFault::Evidence::kFreedMemory) {
    fault.freed_bytes = capture.device_stop->freed->bytes;
    fault.freed_at = user_location(capture, capture.device_stop->freed->freed_at);
  } else if (!found.access) {
    fault.huge_tensors = find_huge_tensors(capture, op);
    if (capture.device_stop && capture.device_stop->inside_op == failure.op)
      fault.novelties = describe_novelties(*capture.device_stop, tensors);
  }
  if (const auto& suspect = found.suspect) {
    const NamedTensor& tensor = tensors[suspect->tensor];
    report.bad_value = {.tensor = tensor.name,
                        .position = suspect->position,
                        .value = suspect->value,
                        .elements = element_count(tensor.view.sizes)};
  }
  report.summary = summarize_fault(report);
}

std::optional<DeviceStopReport> report_device_stop(const Capture& capture) {
  if (!capture.device_stop) return std::nullopt;
  const DeviceStop& stop = *capture.device_stop;
  DeviceStopReport report{.ops = summarize_ops(capture, stop.ops),
                          .on_several_streams = stop.on_several_streams,
                          .rerun = stop.rerun,
                          .is_made_by_kernel = is_made_by_kernel(device_error_text(capture))};
  if (const auto error = first_line(fact(capture, facts::kDeviceError));
      fact(capture, facts::kReported).find(error) == std::string::npos)
    report.device_error = error;
  if (stop.last_completed) report.last_completed = summarize_op(capture, *stop.last_completed);
  if (stop.first_not_run) report.first_not_run = summarize_op(capture, *stop.first_not_run);
  if (const auto& call = stop.inside_function) {
    report.function = call->name + (call->is_backward ? ".backward" : ".forward");
    report.called_at = user_location(capture, call->frame);
    report.novelties = describe_novelties(stop, {});
  } else if (stop.inside_graph_run != 0) {
    report.is_in_graph = true;
    report.called_at = user_location(capture, capture.graph_runs[stop.inside_graph_run - 1].frame);
  }
  return report;
}

}  // namespace torchrepro
