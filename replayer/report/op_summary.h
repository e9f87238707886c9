#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/trace.h"

// Source lines and ops as plain values that do not refer to their capture. A Report is made of
// these, and so is the output of `inspect` and `verify`.
namespace torchrepro {

struct SourceLocation {
  std::string file;        // The path as it was recorded.
  std::string short_file;  // The path relative to the job's working directory, if it lies inside.
  int line = 0;
  std::string function;
  std::string statement;  // It may have several lines, and is empty if it was not recorded.
};

struct OpSummary {
  size_t index = 0;           // In Capture::ops.
  std::string operator_name;  // As the capture stores it: "aten::add", "torchrepro::compiled".
  std::string public_name;    // For JSON: "aten::add", "softmax_kernel".
  std::string display_name;   // For people: "add", "the Triton kernel softmax".
  std::string call;           // See describe_call.
  bool is_opaque_launch = false;
  Phase phase = Phase::kForward;
  int64_t step = 0;
  std::optional<SourceLocation> source;  // The innermost line of the user's own code.
  bool source_is_of_forward_op = false;  // True for a backward op with a known forward op.
  std::string module;                    // "model.encoder.embed", or empty.
};

// Returns the path relative to the job's working directory, or unchanged if it lies outside.
std::string path_in_job(const Capture& capture, const std::string& path);

SourceLocation location_of(const Capture& capture, const Frame& frame);

// Returns the innermost line of the user's own code in the stack that ends at this frame.
std::optional<SourceLocation> user_location(const Capture& capture, uint32_t frame);

// Returns the line that the job was executing while the op ran. For a backward op this is the call
// of `backward()`, whereas OpSummary::source is the line of the forward op.
std::optional<SourceLocation> calling_location(const Capture& capture, size_t op);

OpSummary summarize_op(const Capture& capture, size_t op);
std::vector<OpSummary> summarize_ops(const Capture& capture, const std::vector<size_t>& ops);

}  // namespace torchrepro
