#include "replayer/report/fault_text.h"

#include <ranges>

#include "base/text.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

std::string describe_element(const BadValueReport& element) {
  return fmt::format("{}{} = {}", printable(element.tensor), describe_position(element.position),
                     to_string(element.value));
}

// Recognises a small negative number, such as the label -100, that was once stored without a sign.
std::string describe_unsigned(const Number& value) {
  constexpr int64_t kRange = int64_t{1} << 32;
  const auto* whole = std::get_if<int64_t>(&value);
  if (whole == nullptr || *whole >= kRange || *whole < kRange - 1000) return "";
  return fmt::format(" That is {} as a uint32.", *whole - kRange);
}

std::string describe_access(const StrayAccessReport& access,
                            const std::optional<BadValueReport>& suspect) {
  const auto program = fmt::format("Program ({})", fmt::join(access.program, ", "));
  if (access.kind == StrayAccess::Kind::kAssert)
    return suspect ? describe_element(*suspect) + " fails the assertion."
                   : program + " fails the assertion.";
  const auto place = access.row ? fmt::format("row {} of {}", access.row->first, access.row->second)
                                : fmt::format("element {} of {}", access.element, access.elements);
  const int64_t distance = std::max(access.distance, -INT64_MAX);
  return fmt::format("{} {} {}, which lies {} {} of `{}`.{}",
                     suspect ? describe_element(*suspect) : program,
                     suspect ? "leads to" : "goes to", place, format_size(std::abs(distance)),
                     distance < 0 ? "before the start" : "past the end", printable(access.tensor),
                     suspect ? describe_unsigned(suspect->value) : "");
}

std::string describe_range(const KernelFaultReport::Argument& argument) {
  const auto& [tensor, least, most, nans] = argument.values;
  std::string text = printable(argument.name) + ":";
  if (least && most)
    text += least == most ? " all " + to_string(*least)
                          : fmt::format(" {} to {}", to_string(*least), to_string(*most));
  if (nans > 0) text += fmt::format("{} {} nan", least ? ", and" : "", nans);
  return text;
}

std::string describe_grid(const OversizedGrid& grid) {
  const auto limit = fmt::format(
      "A grid may have at most {} blocks in its second and third dimensions", kMostBlocksAcross);
  if (grid.tensor.empty())
    return fmt::format("{}, and this grid has {} in its {}.", limit, grid.size,
                       grid.dim == 1 ? "second" : "third");
  return fmt::format(
      "`{}` has {} entries in {}. {}, which is the likely reason.", printable(grid.tensor),
      grid.size,
      grid.dims == 1 ? fmt::format("dimension {}", grid.dim) : "its first two dimensions together",
      limit);
}

std::string describe_search(const KernelFaultReport& fault) {
  if (fault.access) return "";
  if (!fault.not_checked.empty())
    return fmt::format("Triton's interpreter could not check the kernel: {}.",
                       printable(first_line(fault.not_checked)));
  if (fault.programs_checked == 0) return "";
  return fmt::format("In Triton's interpreter, {} of the launch's {} stayed inside the tensors.",
                     fault.programs_checked, count_of(fault.programs, "program"));
}

std::string describe_place(const DeviceStopReport& stop) {
  if (!stop.function.empty() || stop.is_in_graph) {
    const auto inside = "inside " + (stop.is_in_graph ? "a graph" : printable(stop.function));
    return stop.called_at ? describe_source(*stop.called_at, inside + ", called at ") : inside;
  }
  if (stop.on_several_streams) return "while several streams had work in flight.";
  const auto describe = [](const OpSummary& op) {
    return op.source_is_of_forward_op
               ? printable(op.display_name) + " in the backward pass of the line" +
                     at_place(op.source)
               : describe_op(op);
  };
  const auto next = stop.first_not_run ? describe(*stop.first_not_run) : "the error surfaced";
  if (stop.last_completed)
    return fmt::format("after {}, and before {}.", describe(*stop.last_completed), next);
  return stop.first_not_run ? fmt::format("before {}.", next) : "";
}

std::string describe_candidates(const DeviceStopReport& stop) {
  if (!stop.is_made_by_kernel) return "No kernel's code causes this error, so no op is named.";
  constexpr const char* kOtherCauses =
      "a kernel that bypasses PyTorch's dispatcher, a race or the hardware";
  if (stop.ops.empty())
    return fmt::format("No recorded op was running. That leaves {}.", kOtherCauses);
  auto running = fmt::format("Any of these may have been running: {}.", describe_ops(stop.ops));
  switch (stop.rerun) {
    case DeviceStop::Rerun::kNotRun: break;
    case DeviceStop::Rerun::kPassed:
      return fmt::format("{} They pass when they are run again on the same values. That leaves {}.",
                         running, kOtherCauses);
    case DeviceStop::Rerun::kPassedOnPlaceholders:
      return running + " They pass when they are run again, but some of their inputs were lost.";
  }
  return running;
}

}  // namespace

void add_fault_rows(TextBlock& block, const FailureReport& failure) {
  const KernelFaultReport& fault = *failure.fault;
  if (const auto& access = fault.access) {
    block.add("What", describe_access(*access, failure.bad_value));
    if (!access->overflow.empty()) {
      block.add("Overflow",
                fmt::format("{} does not fit into a 32-bit integer, at {}.",
                            printable(access->overflow), place_of(access->overflow_source)));
    }
  }
  if (fault.grid) block.add("What", describe_grid(*fault.grid));
  if (fault.evidence == KernelFault::Evidence::kFreedMemory) {
    const auto freed =
        fmt::format("a tensor of {} that the graph still uses", format_size(fault.freed_bytes));
    block.add("Freed", fault.freed_at
                           ? describe_source(*fault.freed_at) +
                                 "\nAfter the graph was captured, this line freed " + freed + "."
                           : "After the graph was captured, the job freed " + freed + ".");
  }
  if (fault.evidence == KernelFault::Evidence::kRerun)
    block.add("Repeated", "The op faulted in the same way when it was run again on the GPU.");
  std::vector<std::string> odd;
  if (!fault.access && failure.bad_value) odd.push_back(describe_element(*failure.bad_value) + ".");
  for (const auto& [name, elements] : fault.huge_tensors)
    odd.push_back(fmt::format(
        "{} spans {} elements, which is more than the 2^31 that a 32-bit offset reaches.",
        printable(name), elements));
  for (const std::string& novelty : fault.novelties) odd.push_back(printable(novelty));
  block.add_each("Odd", std::views::take(odd, kMostListed), std::identity());
  block.add_each("Values", std::views::take(fault.arguments, kMostListed), describe_range);
  block.add("Checked", describe_search(fault));
}

void add_device_stop(TextBlock& block, const DeviceStopReport& stop) {
  if (!stop.device_error.empty())
    block.add("Device", fmt::format("died with \"{}\".", printable(stop.device_error)));
  const auto place = describe_place(stop);
  block.add("Stopped", (place.empty() ? "" : place + "\n") + describe_candidates(stop));
  block.add_each("Odd", std::views::take(stop.novelties, kMostListed), printable);
}

}  // namespace torchrepro
