#pragma once

#include "formats/trace.h"
#include "replayer/doctor/rules.h"

// What a capture says of how its job ended, without a replay. Ops are named by their indices.
namespace torchrepro {

// One tensor argument of an op that refused to mix devices.
struct PlacedTensor {
  std::string parameter;
  Device device;
  bool weight = false;
  std::optional<size_t> made_by;
};

// Arguments of an op that lie in one storage, and what allocated that.
struct MadeTensor {
  std::vector<std::string> parameters;
  View view;  // The first of them.
};

// Live tensors that one op made on one source line.
struct MemoryHolder {
  int64_t bytes = 0;
  int64_t count = 0;
  std::optional<uint32_t> operator_id;
  const Frame* source = nullptr;
};

struct MemoryExhaustion {
  Device device;
  std::vector<MemoryHolder> holders;  // The largest first.

  // An op that names a device without its index means the current one.
  [[nodiscard]] bool is_on(const Device& other) const {
    return other.type == device.type && (device.index < 0 || other == device);
  }
};

struct JobEnd {
  // In which the error came out, or which was running on the thread that died.
  std::optional<size_t> fatal_op;
  std::optional<size_t> last_op;    // Of that thread.
  std::optional<size_t> caught_op;  // Whose error the job was handling, and had caught.
  bool error_is_late = false;       // The fatal op may only have met an earlier op's fault.
  bool refused = false;             // A call refused its arguments, and no device had a fault.
  bool plain = false;               // No op, device or compiled code is known to have had a part.
  bool errors_are_prompt = false;   // No device can have held back an op's error.
  std::vector<PlacedTensor> misplaced;
  std::vector<MadeTensor> made;  // The tensors that a call refused.
  std::optional<MemoryExhaustion> out_of_memory;
  std::optional<Finding> set_up_problem;
};

// The result points into the capture.
JobEnd examine_job_end(const Capture& capture);

// The runs of compiled code in which the job may have failed, as Op::graph_run counts them.
std::vector<uint32_t> suspect_compiled_runs(const Capture& capture);

struct SavedBytes {
  int64_t saved = 0;
  int64_t unsaved = 0;
  int64_t unsaved_tensors = 0;
};

SavedBytes count_saved(const Capture& capture);

// Which of the user's tensors have bytes in a capture.
struct CaptureContents {
  enum class Weights : uint8_t { kNone, kSome, kAll };

  Weights weights = Weights::kNone;  // Of those that the recorded ops use.
  bool has_batch = false;
  bool has_other_tensors = false;
};

CaptureContents examine_contents(const Capture& capture);

}  // namespace torchrepro
