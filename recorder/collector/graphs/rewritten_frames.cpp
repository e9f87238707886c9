#include "recorder/collector/graphs/rewritten_frames.h"

#include "base/python_source.h"

namespace torchrepro::collector {

std::string_view base_function_name(std::string_view function) {
  constexpr std::string_view kResumed = "torch_dynamo_resume_in_";
  function.remove_prefix(function.rfind('.') + 1);
  if (!function.starts_with(kResumed)) return function;
  function.remove_prefix(kResumed.size());
  return function.substr(0, function.rfind("_at_"));
}

bool is_generated(const Frame& frame) { return is_generated_by_fx(frame.file); }

bool is_traced_line(const Capture& capture, uint32_t frame) {
  for (frame = frame_outside_torch(capture, frame); frame != 0;) {
    frame = capture.frames[frame - 1].caller;
    if (frame != 0 && is_generated(capture.frames[frame - 1])) return true;
  }
  return false;
}

uint32_t frame_outside_torch(const Capture& capture, uint32_t frame) {
  for (; frame != 0; frame = capture.frames[frame - 1].caller) {
    const Frame& one = capture.frames[frame - 1];
    const auto lies_in = [&](const char* part) { return one.file.find(part) != std::string::npos; };
    if (!is_generated(one) && !lies_in("/torch/") && !lies_in("/torchrepro/_")) break;
  }
  return frame;
}

std::optional<uint32_t> caller_of_rewritten(const Capture& capture, uint32_t frame,
                                            const Frame& traced) {
  std::optional<uint32_t> caller;
  for (frame = frame_outside_torch(capture, frame); frame != 0; frame = *caller) {
    const Frame& one = capture.frames[frame - 1];
    if (one.file != traced.file ||
        base_function_name(one.function) != base_function_name(traced.function))
      break;
    caller = one.caller;
  }
  return caller;
}

}  // namespace torchrepro::collector
