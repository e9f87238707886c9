#include "cli/output.h"

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/judgement.h"

namespace torchrepro::cli {
namespace {

Json op_json(const Capture& capture, size_t index) {
  const Frame* frame = source_of(capture, capture.ops[index]);
  return {{"op", operator_of(capture, capture.ops[index]).name},
          {"index", index},
          {"file", frame != nullptr ? Json(frame->file) : Json()},
          {"line", frame != nullptr ? Json(frame->line) : Json()}};
}

Json ops_json(const Capture& capture, const std::vector<size_t>& indices) {
  Json list = Json::array();
  for (const size_t index : indices) list.push_back(op_json(capture, index));
  return list;
}

Json origin_json(const Capture& capture, const Origin& origin) {
  constexpr const char* kKinds[] = {"unknown", "batch", "weight", "input", "constant", "computed"};
  if (origin.kind == Origin::Kind::kUnknown) return {};
  return {{"kind", kKinds[static_cast<size_t>(origin.kind)]},
          {"position", origin.kind == Origin::Kind::kBatch ? Json(origin.position) : Json()},
          {"changed_by", ops_json(capture, origin.changed_by)}};
}

Json failure_json(const Capture& capture, const Diagnosis& diagnosis) {
  const Failed& failure = *diagnosis.replay.failure();
  const Origin& origin = diagnosis.origin;
  Json out;
  for (const char* key : {"op", "phase", "step", "rank", "file", "line", "message", "value",
                          "limit", "position", "samples", "source", "argument", "value_text",
                          "bad_elements", "module", "stack", "origin", "non_finite"}) {
    out[key] = nullptr;
  }
  out["rank"] = or_null(parse_integer(fact(capture, facts::kRank)));
  out["message"] = failure.message;
  out["values"] = name_of(failure.certainty);
  if (!failure.op) return out;
  const Op& op = capture.ops[*failure.op];
  out["op"] = operator_of(capture, op).name;
  out["phase"] = name_of(op.phase);
  out["step"] = op.step;
  if (const Frame* frame = source_of(capture, op)) {
    out["file"] = frame->file;
    out["line"] = frame->line;
    out["source"] = or_null(frame->text);
  }
  out["module"] = or_null(module_of(capture, op));
  for (const Frame* frame : stack_of(capture, op)) {
    out["stack"].push_back(
        {{"file", frame->file}, {"line", frame->line}, {"function", frame->function}});
  }
  out["origin"] = origin_json(capture, origin);
  if (const auto& found = failure.non_finite) {
    if (found->source == NonFinite::Source::kCameIn) out["phase"] = "input";
    out["value_text"] = replayer::to_string(found->value);
    out["position"] = found->position;
    out["samples"] = or_null(origin.samples);
    if (found->count > 0) out["bad_elements"] = found->count;
  }
  if (const Failed& born = diagnosis.birth ? *diagnosis.birth : failure;
      born.op && born.non_finite) {
    constexpr const char* kSources[] = {"unknown", "made", "came_in", "received"};
    out["non_finite"] = op_json(capture, *born.op);
    out["non_finite"]["source"] = kSources[static_cast<size_t>(born.non_finite->source)];
    out["non_finite"]["spread_by"] = ops_json(capture, born.non_finite->spread_by);
  }
  if (const auto operand = operand_of(capture, failure); operand && failure.offence) {
    // JSON has no NaN or inf: those are null here, and spelled out in value_text.
    std::visit([&](auto value) { out["value"] = value; }, failure.offence->value);
    out["value_text"] = replayer::to_string(failure.offence->value);
    out["limit"] = or_null(operand->limit);
    out["position"] = failure.offence->position;
    out["samples"] = or_null(origin.samples);
    out["argument"] = operand->check->operand;
    out["bad_elements"] = or_null(failure.offence->count);
  }
  return out;
}

}  // namespace

void print_json(const Json& object) {
  std::puts(object.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace).c_str());
}

std::string to_text(const Explanation& explanation) {
  return "torchrepro: " + explanation.headline + (explanation.lines.empty() ? "\n" : "\n\n") +
         format_lines(explanation.lines);
}

void print(std::FILE* stream, const Explanation& explanation) {
  std::fputs(to_text(explanation).c_str(), stream);
}

Json replay_json(const Capture& capture, const Diagnosis& diagnosis) {
  const Replay& replay = diagnosis.replay;
  const Failed* failure = replay.failure();
  const auto* open = std::get_if<Inconclusive>(&replay.outcome);
  return {{"outcome", failure != nullptr ? "failed"
                      : open != nullptr  ? "inconclusive"
                                         : "passed"},
          {"mode", name_of(diagnosis.mode)},
          {"ops_replayed", replay.ops_replayed},
          {"ops_on_stand_ins", replay.ops_on_stand_ins},
          {"ops_skipped", replay.ops_skipped},
          {"reported", or_null(fact(capture, facts::kReported))},
          {"reason", open != nullptr ? Json(open->reason) : Json()},
          {"failure", failure != nullptr ? failure_json(capture, diagnosis) : Json()}};
}

}  // namespace torchrepro::cli
