#pragma once

#include "base/file.h"
#include "formats/trace.h"

// Defines the messages with which a job's process is asked to check its samples. The collector
// sends a request to a failed process, and `scan` sends one to a new run of the job.
//
// A request is a small capture file in memory, which the `_samples` module reads. The responses are
// lines of JSON. No message is stored, so both ends always belong to the same release.
namespace torchrepro {

// Describes what is wrong with a batch, so that other samples can be checked for the same defect.
struct BatchDefect {
  enum class Kind : uint8_t {
    kBadValue,       // An operand breaks a rule of pytorch/ops/checks.cpp.
    kNotFinite,      // An op reads or makes a NaN or an inf.
    kArgumentError,  // An op rejects the shapes or dtypes of its arguments.
    kLoadError,      // The DataLoader raised an error while it fetched or collated the samples.
    kStrayAccess,    // A value leads a kernel outside a tensor. No other sample can be checked.
    kTooLong,  // The rows of `field` have at least `row_elements` elements, and memory ran out.
  };

  Kind kind = Kind::kBadValue;
  // The index of the op that shows the defect. kLoadError has no op.
  size_t op = 0;
  // The index of the bad tensor in ops::checked_operands. For kNotFinite, it is an index into
  // `reads_of` the op, or into `writes_of` the op if `in_output` is set.
  size_t tensor = 0;
  bool in_output = false;
  Shape position;  // The position of the first bad element.
  // For kNotFinite, what else shows the defect if the op's result depends on weights.
  enum class Sign : uint8_t { kNone, kZeroDivisor, kAllLabelsIgnored };
  Sign sign = Sign::kNone;

  uint32_t loader = 0;
  int64_t batch = 0;                 // The batch's number, as in BatchTensor::batch.
  std::vector<int64_t> named;        // The samples that are blamed from the trace alone.
  bool values_are_in_named = false;  // The dataset returned the bad values in the `named` samples.
  std::optional<int64_t> reference;  // See SampleFindings.
  std::string reference_layout;
  // For kLoadError, the number of the latest batch that the job has computed with.
  int64_t used_batch = 0;

  // For kTooLong.
  std::string field;
  int64_t row_elements = 0;

  // Returns whether checking a batch takes ops of the trace.
  [[nodiscard]] bool needs_plan() const {
    return kind != Kind::kLoadError && kind != Kind::kTooLong;
  }

  // Returns whether the defect lies in a tensor's values, and not in a shape, a dtype or loading.
  [[nodiscard]] bool is_in_values() const { return kind <= Kind::kNotFinite; }
};

// Asks a process to look for a defect in its samples. `trace` ends at the op of the defect.
struct SampleRequest {
  BatchDefect defect;
  Capture trace;
};

// Writes a request to a new file in memory. The request leaves out the ops after the defect, the
// weights and other large tensors.
Descriptor write_sample_request(const Capture& capture, const BatchDefect& defect);

// Reads a request from the content of such a file. The result keeps no file open.
SampleRequest read_sample_request(std::string_view bytes);

// A later response replaces an earlier response. The exception is a response with a stop reason,
// which holds nothing else and adds to the earlier response.
struct SampleResponse {
  Loader loader;
  SampleFindings findings;
};

// What `scan` has found in a run of consecutive samples.
struct ScannedChunk {
  struct Finding {
    SampleDescription sample;
    std::vector<std::string> values;  // The sample's bad values, or what is unusual about it.
  };

  std::vector<Finding> found;
  int64_t unchecked = 0;  // How many samples could not be fetched or checked.
  std::string reason;     // Why the first of those samples could not be checked.
};

// Returns the message as one line of JSON, without a line break.
std::string to_line(const SampleResponse& response);
std::string to_line(const ScannedChunk& chunk);

// Parses a Loader, a SampleResponse or a ScannedChunk. Returns nothing if the line is incomplete.
template <typename Message>
std::optional<Message> from_line(std::string_view line);

}  // namespace torchrepro
