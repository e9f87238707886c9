#include "formats/sample_messages.h"

#include "base/json_values.h"

template <>
struct nlohmann::adl_serializer<std::complex<double>> {
  static void to_json(json& out, std::complex<double> value) { out = {value.real(), value.imag()}; }
  static void from_json(const json& in, std::complex<double>& value) {
    value = {in.at(0).get<double>(), in.at(1).get<double>()};
  }
};

template <>
struct nlohmann::adl_serializer<torchrepro::Blob> {
  static void to_json(json& out, const torchrepro::Blob& blob) {
    std::vector<uint8_t> bytes(blob.size());
    if (!bytes.empty()) blob.read(0, std::as_writable_bytes(std::span(bytes)));
    out = json::binary(std::move(bytes));
  }
  static void from_json(const json& in, torchrepro::Blob& blob) {
    const auto bytes = std::as_bytes(std::span(in.get_binary()));
    blob = torchrepro::Blob(torchrepro::Bytes(bytes.begin(), bytes.end()));
  }
};

namespace torchrepro {

// What scanner/ reads of a trace.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Device, type, index)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(View, storage, dtype, offset, sizes, strides, conjugate,
                                   negative)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Storage, device, alignment, weight)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Sparse, layout, sizes, coalesced, parts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Opaque, what)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Value, data)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Parameter, name, access)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Operator, name, overload, effect, parameters)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Snapshot, kind, view, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BatchTensor, view, dim, field, loader, batch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Op, operator_id, arguments, results, ending, settings,
                                   default_dtype, snapshots, batch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Capture, facts, operators, storages, ops)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Loader, dataset, stream, file, line, text, function, identity,
                                   ordinal, earlier_passes, unknown_iterator)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleField, name, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleDescription, index, part, files, class_name, fields,
                                   difference, error, passed_again)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleCensus, checked, unchecked, total, reached_end, others,
                                   samples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleFindings, kind, samples, reference, described,
                                   reference_layout, by_majority, fingerprint, census, stop_reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BatchDefect, kind, op, tensor, in_output, position, loader,
                                   batch, named, in_named, reference, reference_layout, used_batch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleRequest, fault, trace)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleResponse, loader, findings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScannedChunk::Finding, sample, values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScannedChunk, found, unchecked, reason)

namespace {

// Enough for the buffers and lookup tables that lead from a batch to an operand.
constexpr int64_t kLargestTensor = 1 << 20;
constexpr int64_t kMostTensorBytes = 16 << 20;

std::string dump(const nlohmann::json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Descriptor write_sample_request(const Capture& capture, const BatchDefect& fault) {
  SampleRequest question{fault, capture};
  Capture& trace = question.trace;
  trace.ops.resize(fault.kind == BatchDefect::Kind::kLoadError ? 0 : fault.op + 1);
  int64_t left = kMostTensorBytes;
  for (auto op = trace.ops.rbegin(); op != trace.ops.rend(); ++op) {
    std::erase_if(op->snapshots, [&](const Snapshot& snapshot) {
      const int64_t size = snapshot.bytes.size();
      if (trace.storages[snapshot.view.storage].weight || size > std::min(left, kLargestTensor))
        return true;
      left -= size;
      return size == 0;
    });
  }
  Descriptor file = memory_file("torchrepro-request");
  const auto bytes = nlohmann::json::to_cbor(question);
  write_fully(file.get(), std::as_bytes(std::span(bytes)));
  return file;
}

SampleRequest read_sample_request(std::string_view bytes) {
  return nlohmann::json::from_cbor(bytes).get<SampleRequest>();
}

std::string to_line(const SampleResponse& answer) { return dump(answer); }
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
