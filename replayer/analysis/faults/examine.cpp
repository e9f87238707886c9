#include "replayer/analysis/faults/examine.h"

#include <algorithm>
#include <cmath>

#include "formats/kernel_launch.h"
#include "replayer/analysis/nan/non_finite.h"
#include "replayer/analysis/serialization.h"
#include "replayer/engine/enter_mode.h"
#include "replayer/engine/interpreter.h"
#include "replayer/engine/kernel.h"
#include "replayer/engine/triton_helper.h"

namespace torchrepro {
namespace {

constexpr int64_t kMostBytesSummarized = 256 << 20;

// Calls `work` with a memory that holds the op's inputs, as far as they are known.
template <typename Work>
auto with_inputs_of(const Capture& capture, size_t op, const ReplayOptions& options,
                    const Work& work) {
  const auto on_cpu = options.in_mode(Mode::kCpu);
  const auto target = replayer::enter_mode(capture, on_cpu).value();
  replayer::Observer no_observer;
  std::optional<replayer::Interpreter> interpreter;
  for (const Depth depth : {Depth::kDataMovementOnly, Depth::kKnown}) {
    interpreter.emplace(capture, on_cpu, depth, target, no_observer).run_up_to(op);
    if (interpreter->memory().knows_inputs_of(capture.ops[op])) break;
  }
  return work(interpreter->memory());
}

Number number_in(const at::Tensor& element) {
  return element.is_floating_point() ? Number(element.item<double>()) : element.item<int64_t>();
}

// Returns the values in a dtype that every kernel accepts.
at::Tensor plain_values(replayer::Memory& memory, const View& view) {
  const at::Tensor values = memory.tensor(view);
  return is_discrete(view.dtype) ? values.to(at::kLong) : analysis::comparable(values);
}

ValueRange range_of(size_t tensor, at::Tensor values) {
  ValueRange range{tensor};
  if (std::isnan(values.max().item<double>())) {
    const at::Tensor is_nan = values.isnan();
    range.nans = is_nan.count_nonzero().item<int64_t>();
    values = values.masked_select(is_nan.logical_not());
  }
  if (values.numel() > 0)
    range = {tensor, number_in(values.min()), number_in(values.max()), range.nans};
  return range;
}

void add_values(KernelFault& fault, const std::vector<NamedTensor>& tensors,
                replayer::Memory& memory) {
  for (size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    const View& view = tensors[tensor].view;
    // What lies in an output before the kernel has written to it means nothing.
    if (tensors[tensor].is_written || !is_known(memory.certainty(view)) || byte_count(view) == 0 ||
        byte_count(view) > kMostBytesSummarized || info(view.dtype).kind == NumberKind::kComplex) {
      continue;
    }
    const at::Tensor values = plain_values(memory, view);
    fault.values.push_back(range_of(tensor, values));
    if (fault.values.back().nans > 0 && !fault.suspect)
      fault.suspect = {tensor, analysis::worst_element(values).value().position, double{NAN}};
  }
}

size_t tensor_at(const std::vector<NamedTensor>& tensors, size_t argument) {
  return std::ranges::find(tensors, argument, &NamedTensor::argument) - tensors.begin();
}

StrayAccess read_access(const nlohmann::json& found, const std::vector<NamedTensor>& tensors) {
  constexpr std::string_view kKinds[] = {"read", "write", "update", "assert"};
  const auto kind = std::ranges::find(kKinds, found.at("kind").get<std::string>()) - kKinds;
  StrayAccess access{static_cast<StrayAccess::Kind>(kind), found.at("line"), found.at("program")};
  if (access.kind == StrayAccess::Kind::kAssert) return access;
  access.tensor = tensor_at(tensors, found.at("argument"));
  access.element = found.at("element");
  access.distance = found.at("distance");
  if (const auto& overflow = found.at("overflow"); !overflow.is_null()) {
    access.overflow = overflow.at("text");
    access.overflow_line = overflow.at("line");
  }
  return access;
}

// A valid row that leads outside is not to blame. The kernel's arithmetic or a stride is. After an
// overflow the row is still reported, because only large rows overflow.
bool is_valid_row(const Number& value, const StrayAccess& access,
                  const std::vector<NamedTensor>& tensors) {
  const auto* row = std::get_if<int64_t>(&value);
  if (row == nullptr || access.kind == StrayAccess::Kind::kAssert || !access.overflow.empty())
    return false;
  const Shape& sizes = tensors.at(access.tensor).view.sizes;
  return sizes.size() > 1 && *row >= 0 && *row < sizes[0];
}

void add_triton_findings(KernelFault& fault, const Capture& capture, const Op& op,
                         const std::vector<NamedTensor>& tensors, replayer::Memory& memory) {
  const auto answer = replayer::search_triton(capture, op, memory, /*shrinks=*/false);
  fault.programs_checked = answer.at("programs_checked");
  if (!answer.contains("access")) return;
  fault.access = read_access(answer.at("access"), tensors);
  fault.suspect.reset();
  const auto element = answer.value("element", nlohmann::json());
  if (element.is_null()) return;
  const size_t tensor = tensor_at(tensors, element.at(0));
  const View& view = tensors.at(tensor).view;
  const int64_t offset = view.offset + element.at(1).get<int64_t>();
  auto position = position_at(view, offset * info(view.dtype).size);
  if (!position) return;
  const Number value = number_in(plain_values(memory, {view.storage, view.dtype, offset}));
  if (!is_valid_row(value, *fault.access, tensors))
    fault.suspect = {tensor, std::move(*position), value};
}

}  // namespace

void examine_fault(const Capture& capture, Failed& failure, const ReplayOptions& options) {
  const Op& op = capture.ops[*failure.op];
  const auto tensors = named_tensors_of(capture, op);
  failure.fault->is_examined = true;
  Failed examined = failure;
  examined.fault = sandbox::result_of_child<KernelFault>(options.timeout, [&] {
    return with_inputs_of(capture, *failure.op, options, [&](replayer::Memory& memory) {
      KernelFault fault{failure.fault->evidence, /*is_examined=*/true};
      add_values(fault, tensors, memory);
      if (is_triton_launch(capture, op) && !is_repeatable_triton_launch(capture, op))
        fault.not_checked = "its source, or one of its arguments, could not be copied";
      try {
        if (can_run_triton(capture, op)) add_triton_findings(fault, capture, op, tensors, memory);
      } catch (const replayer::Unavailable& error) {
        fault.not_checked = error.what();
      }
      return fault;
    });
  });
  if (is_valid_fault(capture, examined)) failure = std::move(examined);
}

nlohmann::json shrink_triton_launch(const Capture& capture, size_t op,
                                    const ReplayOptions& options) {
  const auto shrink = [&](replayer::Memory& memory) {
    return replayer::search_triton(capture, capture.ops[op], memory, /*shrinks=*/true)
        .value("smallest", nlohmann::json());
  };
  return sandbox::result_of_child<nlohmann::json>(
             options.timeout, [&] { return with_inputs_of(capture, op, options, shrink); })
      .value_or(nlohmann::json());
}

bool is_valid_fault(const Capture& capture, const Failed& failure) {
  if (!failure.op || *failure.op >= capture.ops.size() || !failure.fault) return false;
  const KernelFault& fault = *failure.fault;
  const auto tensors = named_tensors_of(capture, capture.ops[*failure.op]);
  const auto exists = [&](size_t tensor) { return tensor < tensors.size(); };
  const auto& [access, suspect] = std::tie(fault.access, fault.suspect);
  const bool has_freed_memory = capture.device_stop && capture.device_stop->freed;
  return fault.evidence <= KernelFault::Evidence::kFreedMemory &&
         (fault.evidence != KernelFault::Evidence::kFreedMemory || has_freed_memory) &&
         std::ranges::all_of(fault.values, exists, &ValueRange::tensor) &&
         (!access || access->kind == StrayAccess::Kind::kAssert ||
          (access->kind < StrayAccess::Kind::kAssert && exists(access->tensor))) &&
         (!suspect ||
          (exists(suspect->tensor) && lies_in(suspect->position, tensors[suspect->tensor].view)));
}

}  // namespace torchrepro
