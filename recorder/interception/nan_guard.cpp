#include "recorder/interception/nan_guard.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "pytorch/device/device.h"
#include "pytorch/device/tensors.h"
#include "pytorch/ops/names.h"
#include "recorder/interception/op_context.h"

namespace torchrepro::recorder {
namespace {

const HookedOp nan_check_op = describe_own(
    kNanCheckId, {std::string(ops::kNanCheck), "", Effect::kExternal, {{"self"}, {"name"}}});

}  // namespace

std::optional<size_t> first_non_finite(const std::vector<at::Tensor>& tensors) {
  const HookBypass bypass;
  const device::Unobserved unobserved;
  std::unordered_map<c10::Device, std::pair<std::vector<size_t>, std::vector<at::Tensor>>> sums;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& tensor = tensors[i];
    if (!is_strided(*tensor.unsafeGetTensorImpl()) ||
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

bool is_capturing_cuda_graph(const std::vector<at::Tensor>& tensors) {
  std::unordered_set<c10::Device> devices;
  for (const auto& tensor : tensors) {
    if (tensor.is_cuda()) devices.insert(tensor.device());
  }
  return std::ranges::any_of(devices, [](c10::Device device) {
    return device::is_capturing(device::current_stream(device));
  });
}

void note_finite_step() {
  with_recording([](Recording& recording) { recording.drop_checked_windows(); });
}

void note_nan_guard_stop(const at::Tensor& tensor, const std::string& name) {
  if (thread_state().paused > 0 || thread_state().inside_op) return;
  with_recording([&](Recording& recording) {
    OpenOp open;
    recording.begin_op(nan_check_op, {&tensor, std::string_view(name)}, context_of(thread_state()),
                       open);
    if (open.serial == 0) return;
    recording.end_op(nan_check_op, open, {});
    recording.add_nan_guard_error(open, name + " is not finite");
  });
}

}  // namespace torchrepro::recorder
