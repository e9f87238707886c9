#include "recorder/interception/function_calls.h"

#include <algorithm>

#include "recorder/active_recording.h"

namespace torchrepro::recorder {

OpenFunctionCall::OpenFunctionCall(std::string_view name, bool is_backward, Tensors tensors) {
  const auto is_elsewhere = [](const auto& one) {
    return !is_strided(*one.first) || !one.first->is_cuda();
  };
  tensors.erase(std::ranges::remove_if(tensors, is_elsewhere).begin(), tensors.end());
  if (tensors.empty() || thread_state().paused > 0 || thread_state().inside_op) return;
  with_recording([&](Recording& recording) {
    open_ = recording.begin_function(name, is_backward, tensors[0].first->device(), tensors);
    recording_ = &recording;
  });
}

void OpenFunctionCall::end() {
  if (open_.scope == 0) return;
  with_recording([&](Recording& recording) {
    if (&recording == recording_) recording.end_function(open_);
  });
  open_ = {};
}

}  // namespace torchrepro::recorder
