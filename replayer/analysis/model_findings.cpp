#include "replayer/analysis/model_findings.h"

#include "replayer/analysis/faults/examine.h"
#include "replayer/analysis/faults/locate.h"
#include "replayer/analysis/serialization.h"

namespace torchrepro {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ModelFindings, op, origin, recomputation, first_nan,
                                                fault)

namespace {

// Accepts a message with few maps and arrays, which therefore cannot be nested deeply.
struct DepthLimit : nlohmann::detail::json_sax_acceptor<nlohmann::json> {
  static constexpr int kMostContainers = 256;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the parser is a template.
  bool start_object(size_t /*size*/) { return ++containers <= kMostContainers; }
  bool start_array(size_t /*size*/) { return ++containers <= kMostContainers; }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  int containers = 0;
};

bool is_valid_first_nan(const Capture& capture, const Failed& failure) {
  if (!failure.op || !failure.non_finite || failure.bad_element) return false;
  const NonFinite& found = *failure.non_finite;
  const Op& op = capture.ops[*failure.op];
  const bool is_output =
      found.source == NonFinite::Source::kMade || found.source == NonFinite::Source::kReceived;
  const auto views = is_output ? writes_of(capture, op) : reads_of(capture, op);
  return found.source <= NonFinite::Source::kReceived && found.tensor < views.size() &&
         lies_in(found.position, views[found.tensor]) && failure.certainty <= Certainty::kMissing &&
         failure.error_kind == ErrorKind::kOther;
}

bool is_valid(const Capture& capture, const ModelFindings& findings) {
  const auto& [op, origin, recomputation, first_nan, fault] = findings;
  require_ops_of(capture, origin.changed_by);
  if (recomputation.divergence) require_ops_of(capture, std::vector{recomputation.divergence->op});
  if (origin.lookup) require_ops_of(capture, std::vector{origin.lookup->op});
  if (first_nan) require_ops_of(capture, Replay{*first_nan});
  return origin.kind <= Origin::Kind::kComputed &&
         origin.produced_by <= Origin::Producer::kEarlierEdit &&
         origin.loader <= capture.loaders.size() && origin.edit_frame <= capture.frames.size() &&
         (origin.kind != Origin::Kind::kComputed || !origin.changed_by.empty()) &&
         (!origin.samples || !origin.samples->empty()) &&
         recomputation.result <= Recomputation::Result::kDiverged &&
         recomputation.divergence.has_value() ==
             (recomputation.result == Recomputation::Result::kDiverged) &&
         (!first_nan || is_valid_first_nan(capture, *first_nan)) &&
         (!fault || is_valid_fault(capture, fault_in(capture, op, *fault)));
}

std::optional<ModelFindings> read_findings(const Capture& capture) {
  const Bytes& bytes = capture.model_findings;
  if (bytes.empty()) return std::nullopt;
  try {
    // The parser recurses into nested values, so a first pass rejects deep nesting.
    if (DepthLimit limit;
        nlohmann::json::sax_parse(bytes, &limit, nlohmann::json::input_format_t::msgpack)) {
      auto findings = nlohmann::json::from_msgpack(bytes).get<ModelFindings>();
      if (is_valid(capture, findings)) return findings;
    }
  } catch (const nlohmann::json::exception& error) {
    debug_log("the stored findings cannot be read: {}", error.what());
  }
  throw InputError("the findings that the capture stores are damaged");
}

}  // namespace

void store_findings(Capture& capture, const ModelFindings& findings) {
  const auto packed = nlohmann::json::to_msgpack(findings);
  const auto bytes = std::as_bytes(std::span(packed));
  capture.model_findings.assign(bytes.begin(), bytes.end());
}

std::optional<ModelFindings> stored_findings(const Capture& capture, const Failed& failure) {
  auto findings = read_findings(capture);
  if (!findings || findings->op != failure.op) return std::nullopt;
  if (failure.non_finite) findings->first_nan.reset();
  return failure.bad_element || failure.non_finite || failure.fault ? findings : std::nullopt;
}

std::optional<Failed> stored_fault(const Capture& capture) {
  auto findings = read_findings(capture);
  if (!findings || !findings->fault) return std::nullopt;
  return fault_in(capture, findings->op, std::move(*findings->fault));
}

std::optional<Failed> stored_first_nan(const Capture& capture) {
  auto findings = read_findings(capture);
  return findings && findings->first_nan && findings->first_nan->op == findings->op
             ? std::move(findings->first_nan)
             : std::nullopt;
}

}  // namespace torchrepro
