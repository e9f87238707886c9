#include "replayer/report/inconclusive_text.h"

#include <fmt/format.h>

#include "formats/kernel_launch.h"
#include "pytorch/ops/display_name.h"

namespace torchrepro {

std::string describe_inconclusive(const Capture& capture, const Inconclusive& outcome, Mode mode) {
  using enum Inconclusive::Reason;
  const Op* entry = outcome.op ? &capture.ops[*outcome.op] : nullptr;
  const auto op = entry != nullptr ? ops::public_name(capture, *entry) : "";
  const std::string& detail = outcome.detail;
  switch (outcome.reason) {
    case kNoGpu:
      return fmt::format("--mode {} needs a GPU, and this torch finds none on this machine",
                         name_of(mode));
    case kKilled:
      return fmt::format("the replay was ended by {}{}", detail,
                         detail == "SIGKILL" ? ", perhaps for lack of memory" : "");
    case kCrashedOnDevice:
      return fmt::format("the replay crashed with {}; --mode blocking can name the op", detail);
    case kCrashedOnPlaceholders:
      return fmt::format("{} crashed with {} on placeholder values", op, detail);
    case kTimedOut:
      return fmt::format("the replay was stopped after {} s{}", detail,
                         op.empty() ? "" : " in " + op);
    case kOutOfMemory: return "the replay ran out of memory. --memory raises its cap";
    case kError: break;
    case kOperandNotSaved:
      return fmt::format("'{}' of {} was not saved, so it cannot be checked", detail, op);
    case kInputsNotSaved:
      return fmt::format("{} raised an error in the job, and its inputs were not saved", op);
    case kDifferentError:
      return fmt::format("{} fails here in a way that it did not in the job: {}", op, detail);
    case kDeviceFaultOnPlaceholders:
      return "the device failed on placeholder values, and not as it did in the job: " + detail;
    case kNonFiniteNotSaved: return "the values that led to the NaN or inf were not saved";
    case kNanFromUnsaved:
      if (entry != nullptr && is_triton_launch(capture, *entry))
        return fmt::format("a {} came out of the Triton kernel {}, which was not run again", detail,
                           op);
      return fmt::format("a {} came out of {}, whose inputs were not saved", detail, op);
    case kNanNotRepeated:
      return fmt::format("a {} came out of {} in the job, and does not in this mode", detail, op);
    case kNanOlderThanTrace: return "the NaN or inf is older than the recorded steps";
    case kNanNotTraced: return detail + ", and the op that produced it was not found";
    case kNotShownByOneOp: return detail + ", which cannot be shown by that op alone";
    case kNeverReached:
      return fmt::format("{} would have failed too, after the device had died: {}", op, detail);
    case kNotCutOut:
      return "the failure happens, but could not be cut out of its step before the search ended";
  }
  return detail;
}

}  // namespace torchrepro
