#include "replayer/analysis/model_findings.h"

#include "replayer/analysis/serialization.h"

namespace torchrepro {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelFindings, op, origin, recomputation, first_nan)

namespace {

bool lies_in(const Shape& position, const View& view) {
  return std::ranges::equal(position, view.sizes,
                            [](int64_t index, int64_t size) { return 0 <= index && index < size; });
}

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
  const auto& [op, origin, recomputation, first_nan] = findings;
  require_ops_of(capture, origin.changed_by);
  if (recomputation.divergence) require_ops_of(capture, std::vector{recomputation.divergence->op});
  if (first_nan) require_ops_of(capture, Replay{*first_nan});
  return origin.kind <= Origin::Kind::kComputed &&
         origin.produced_by <= Origin::Producer::kEarlierEdit &&
         origin.loader <= capture.loaders.size() && origin.edit_frame <= capture.frames.size() &&
         (origin.kind != Origin::Kind::kComputed || !origin.changed_by.empty()) &&
         (!origin.samples || !origin.samples->empty()) &&
         recomputation.result <= Recomputation::Result::kDiverged &&
         recomputation.divergence.has_value() ==
             (recomputation.result == Recomputation::Result::kDiverged) &&
         (!first_nan || is_valid_first_nan(capture, *first_nan));
}

}  // namespace

void store_findings(Capture& capture, const ModelFindings& findings) {
  const auto packed = nlohmann::json::to_msgpack(findings);
  const auto bytes = std::as_bytes(std::span(packed));
  capture.model_findings.assign(bytes.begin(), bytes.end());
}

std::optional<ModelFindings> stored_findings(const Capture& capture, const Failed& failure) {
  // The limit also bounds the depth to which the parser recurses.
  constexpr size_t kMostBytes = 16 << 10;
  const Bytes& bytes = capture.model_findings;
  if (bytes.empty() || bytes.size() > kMostBytes || !failure.bad_element) return std::nullopt;
  try {
    auto findings = nlohmann::json::from_msgpack(bytes).get<ModelFindings>();
    if (findings.op != failure.op) return std::nullopt;
    if (is_valid(capture, findings)) return findings;
  } catch (const nlohmann::json::exception& error) {
    debug_log("the stored findings cannot be read: {}", error.what());
  }
  throw InputError("the findings that the capture stores are damaged");
}

}  // namespace torchrepro
