#include "recorder/own_ops.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "device/device.h"
#include "device/tensors.h"
#include "ops/names.h"
#include "recorder/op_context.h"

namespace torchrepro::recorder {
namespace {

TappedOp own_op(uint32_t id, std::string_view name, const char* operand, size_t results) {
  return {id,
          {std::string(name), "", Effect::kExternal, {{operand}, {"name"}}},
          results,
          {false, false}};
}

const TappedOp alarm_op = own_op(1, ops::kAlarm, "self", 0);
const TappedOp region_op = own_op(kLastOwnOp, ops::kCompiled, "inputs", 1);

void begin(const TappedOp& op, c10::IValue operand, const std::string& name, OpenOp& open) {
  if (thread_state().paused > 0 || thread_state().inside_op) return;
  with_recording([&](Recording& recording) {
    recording.begin_op(op, {std::move(operand), name}, context_of(thread_state()), open);
  });
}

}  // namespace

std::optional<size_t> first_non_finite(const std::vector<at::Tensor>& tensors) {
  const Untapped untapped;
  const device::Unobserved unobserved;
  std::unordered_map<c10::Device, std::pair<std::vector<size_t>, std::vector<at::Tensor>>> sums;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& tensor = tensors[i];
    if (!is_plain(*tensor.unsafeGetTensorImpl()) ||
        is_discrete(static_cast<DType>(tensor.scalar_type())) || tensor.element_size() == 1)
      continue;
    sums[tensor.device()].first.push_back(i);
    sums[tensor.device()].second.push_back(tensor.is_complex() ? tensor.sum().abs().to(at::kFloat)
                                                               : tensor.sum(at::kFloat));
  }
  std::optional<size_t> first;
  for (const auto& [device, found] : sums) {
    const auto values = at::stack(found.second).cpu();
    for (size_t at = 0; at < found.first.size() && found.first[at] < first.value_or(SIZE_MAX);
         ++at) {
      // A sum of finite values can overflow too.
      if (std::isfinite(values.const_data_ptr<float>()[at]) ||
          tensors[found.first[at]].isfinite().all().item<bool>())
        continue;
      first = found.first[at];
    }
  }
  return first;
}

bool in_graph_capture(const std::vector<at::Tensor>& tensors) {
  std::unordered_set<c10::Device> devices;
  for (const auto& tensor : tensors) {
    if (tensor.is_cuda()) devices.insert(tensor.device());
  }
  return std::ranges::any_of(devices, [](c10::Device device) {
    return device::is_capturing(device::current_stream(device));
  });
}

void note_alarm(const at::Tensor& tensor, const std::string& name) {
  OpenOp open;
  begin(alarm_op, tensor, name, open);
  if (open.serial == 0) return;
  with_recording([&](Recording& recording) {
    recording.end_op(alarm_op, open, {});
    recording.keep_for_alarm(open, name + " is not finite");
  });
}

CompiledRegion::CompiledRegion(const std::string& name, const std::vector<at::Tensor>& inputs,
                               std::vector<at::Tensor> written)
    : open_(std::make_unique<OpenOp>()), written_(std::move(written)) {
  begin(region_op, inputs, name, *open_);
  pause();
}

CompiledRegion::~CompiledRegion() = default;

void CompiledRegion::end(std::vector<at::Tensor> outputs) {
  resume();
  with_recording([&](Recording& recording) {
    // An output may lie in the memory of an input that was no longer needed.
    recording.forget_contents(outputs, /*batches_too=*/false);
    recording.forget_contents(written_, /*batches_too=*/true);
    outputs.insert(outputs.end(), written_.begin(), written_.end());
    if (open_->serial != 0) recording.end_op(region_op, *open_, {c10::IValue(outputs)});
  });
  written_.clear();
}

void CompiledRegion::fail(const std::string& message) {
  resume();
  with_recording([&](Recording& recording) {
    recording.forget_contents(written_, /*batches_too=*/true);
    if (open_->serial != 0) recording.raise_op(region_op, *open_, {}, message);
  });
  written_.clear();
}

}  // namespace torchrepro::recorder
