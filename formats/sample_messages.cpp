#include "formats/sample_messages.h"

#include <algorithm>
#include <ranges>

#include "base/json_values.h"
#include "formats/file/reader.h"
#include "formats/file/writer.h"

namespace torchrepro {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Loader, dataset, is_iterable, file, line, text, function,
                                   identity, ordinal, earlier_passes, unknown_iterator)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleField, name, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleDescription, index, part, files, class_name, fields,
                                   difference, error, passed_again)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleCensus, checked, unchecked, total, reached_end, others,
                                   samples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleFindings, kind, samples, reference, described,
                                   reference_layout, by_majority, fingerprint, census, stop_reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BatchDefect, kind, op, tensor, in_output, position, sign, loader,
                                   batch, named, values_are_in_named, reference, reference_layout,
                                   used_batch, field, row_elements)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleResponse, loader, findings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScannedChunk::Finding, sample, values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScannedChunk, found, unchecked, reason)

namespace {

// The fact under which the capture of a request carries its BatchDefect, as JSON.
constexpr std::string_view kDefectFact = "batch_defect";

// These sizes are enough for the buffers and lookup tables that lead from a batch to an operand.
constexpr int64_t kLargestTensor = 1 << 20;
constexpr int64_t kMostTensorBytes = 16 << 20;

// A request is written by torchrepro itself, from a journal or from a capture that has passed the
// user's limits. Those limits may be higher than the defaults.
constexpr int64_t kUnlimited = INT64_MAX / 4;
constexpr Limits kNoLimits = {.ops = kUnlimited,
                              .rank = kUnlimited,
                              .nesting = kUnlimited,
                              .trace_bytes = kUnlimited,
                              .tensor_bytes = kUnlimited,
                              .expansion = kUnlimited};

std::string dump(const nlohmann::json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

// Drops the bytes that the scanner does not need. The snapshots of the latest ops have priority.
void keep_only_small_tensors(Capture& capture) {
  int64_t left = kMostTensorBytes;
  for (Op& op : std::views::reverse(capture.ops)) {
    op.random_state = {};
    op.extremes.clear();
    std::erase_if(op.snapshots, [&](const Snapshot& snapshot) {
      const int64_t size = snapshot.bytes.size();
      if (capture.storages[snapshot.view.storage].weight || size > std::min(left, kLargestTensor))
        return true;
      left -= size;
      return size == 0;
    });
  }
}

}  // namespace

Descriptor write_sample_request(const Capture& capture, const BatchDefect& defect) {
  Capture trace = capture;
  trace.ops.resize(defect.kind == BatchDefect::Kind::kLoadError ? 0 : defect.op + 1);
  // These two may refer to an op that was just dropped.
  trace.findings = {};
  trace.device_stop.reset();
  keep_only_small_tensors(trace);
  trace.facts[std::string(kDefectFact)] = dump(defect);
  Descriptor file = memory_file("torchrepro-request");
  write_capture(trace, file.get());
  return file;
}

SampleRequest read_sample_request(std::string_view bytes) {
  Descriptor file = memory_file("torchrepro-request");
  write_fully(file.get(), std::as_bytes(std::span(bytes)));
  Capture trace = read_capture(std::move(file), "the sample request", kNoLimits);
  // The blobs are loaded so that the file is closed, since the job may close any descriptor.
  for (Op& op : trace.ops) {
    for (Snapshot& snapshot : op.snapshots) snapshot.bytes = Blob(snapshot.bytes.read_all());
  }
  auto defect = nlohmann::json::parse(fact(trace, kDefectFact)).get<BatchDefect>();
  return {std::move(defect), std::move(trace)};
}

std::string to_line(const SampleResponse& response) { return dump(response); }
std::string to_line(const ScannedChunk& chunk) { return dump(chunk); }

template <typename Message>
std::optional<Message> from_line(std::string_view line) {
  try {
    return nlohmann::json::parse(line).get<Message>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

template std::optional<Loader> from_line(std::string_view line);
template std::optional<SampleResponse> from_line(std::string_view line);
template std::optional<ScannedChunk> from_line(std::string_view line);

}  // namespace torchrepro
