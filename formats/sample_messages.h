#pragma once

#include "base/file.h"
#include "formats/trace.h"

// What the collector asks a failed process about its samples, and what `scan` asks a new run. The
// question travels as CBOR in a file in memory, since the job does not load the capture reader and
// its libraries. The answers are lines of JSON. Neither is stored, so both ends are of one release.
namespace torchrepro {

// What is wrong with a batch.
struct BatchDefect {
  enum class Kind : uint8_t {
    kBadValue,   // An operand breaks a rule of pytorch/ops/checks.cpp.
    kNotFinite,  // An op reads or makes a NaN or an inf.
    kRefused,    // An op refuses the shapes or dtypes of its arguments.
    kLoadError,  // The DataLoader raised, as it fetched or collated the samples.
  };

  Kind kind = Kind::kBadValue;
  size_t op = 0;
  // An index into ops::checked_operands, or for kNotFinite into what the op reads or writes.
  size_t tensor = 0;
  bool in_output = false;
  Shape position;  // Of the first bad element.

  uint32_t loader = 0;
  int64_t batch = 0;                 // As BatchTensor counts them.
  std::vector<int64_t> named;        // The samples that the trace alone names.
  bool in_named = false;             // The bad values are in those, as the dataset returned them.
  std::optional<int64_t> reference;  // See SampleFindings.
  std::string reference_layout;
  int64_t used_batch = 0;  // For kLoadError: the latest batch that the job has computed with.

  [[nodiscard]] bool is_of_values() const { return kind <= Kind::kNotFinite; }
};

struct SampleRequest {
  BatchDefect fault;
  Capture trace;
};

// Leaves out the ops after the fault, the source lines, the weights and other large tensors.
Descriptor write_sample_request(const Capture& capture, const BatchDefect& fault);

// Takes the content of that file.
SampleRequest read_sample_request(std::string_view bytes);

// A later answer replaces an earlier one, unless it has a stop reason. It then holds nothing else.
struct SampleResponse {
  Loader loader;
  SampleFindings findings;
};

// What `scan` has found in some samples in a row.
struct ScannedChunk {
  struct Finding {
    SampleDescription sample;
    std::vector<std::string> values;  // Its bad values, or what is odd about it.
  };

  std::vector<Finding> found;
  int64_t unchecked = 0;  // How many could not be fetched or checked.
  std::string reason;     // Why not, for the first of them.
};

// One line of JSON, without its line break.
std::string to_line(const SampleResponse& answer);
std::string to_line(const ScannedChunk& chunk);

// For a Loader, a SampleResponse or a ScannedChunk. Nothing if the line is not whole.
template <typename Message>
std::optional<Message> from_line(std::string_view line);

}  // namespace torchrepro
