#pragma once

#include "formats/sample_messages.h"

// What passes between the collector and the analyses while a failed process still waits. The
// collector can read the process's memory, and the analyses know which bytes matter. The command
// joins the two, since neither builds on the other. Ops are given by their indices in the capture.
namespace torchrepro {

// What a quick diagnosis finds in the bytes that the recorder saved before the failure.
struct FirstFindings {
  std::optional<BatchDefect> defect;
  std::optional<size_t> failed_op;
  bool has_faulted = false;      // The failed op's kernel must be the one that killed the device.
  bool has_bad_operand = false;  // A label or an index of the failed op breaks a known rule.
  bool needs_model = false;      // A replay with all weights may find more.
};

// Reads tensors from the memory of a job whose device has died, or that pauses after a NaN.
class JobTensors {
 public:
  // Some bytes of a storage, as they were just before an op.
  struct Wanted {
    size_t op = 0;
    uint32_t storage = 0;
    Range bytes;
  };

  enum class State : uint8_t {
    kLost,
    kUnverified,  // The failed kernel may have written to the bytes.
    kIntact,
  };

  JobTensors() = default;
  JobTensors(const JobTensors&) = delete;
  JobTensors& operator=(const JobTensors&) = delete;
  virtual ~JobTensors() = default;

  // Notes that this op's kernel has faulted, so that no later kernel on its stream has run.
  virtual void note_faulting_op(size_t op) = 0;

  virtual State state_of(const Wanted& wanted) = 0;

  // Returns one blob for each entry, which a forked child can read too. A dead device's bytes are
  // copied into a temporary file. A paused job's blobs read from the job, and last only for the
  // pause. Throws std::runtime_error with the reason if the memory cannot be read.
  virtual std::vector<Blob> read(std::span<const Wanted> wanted) = 0;

  // Makes later child processes see only this device of the job, and has the job give up the memory
  // that it has cached there, unless the device is dead.
  virtual void lend_device(const Device& device) = 0;

  // Return how many bytes may be added to the capture, and how many may be read in all.
  [[nodiscard]] virtual int64_t most_bytes_kept() const = 0;
  [[nodiscard]] virtual int64_t most_bytes_read() const = 0;
};

}  // namespace torchrepro
