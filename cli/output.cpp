#include "cli/output.h"

#include "formats/facts.h"
#include "formats/text.h"
#include "replayer/judgement.h"

namespace torchrepro::cli {
namespace {

Json failure_json(const Capture& capture, const Failed& failure, const Origin& origin) {
  Json out;
  for (const char* key :
       {"op", "phase", "step", "rank", "file", "line", "message", "value", "limit", "position",
        "samples", "source", "argument", "value_text", "bad_elements"}) {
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

void print(std::FILE* stream, const Explanation& explanation) {
  std::fprintf(stream, "torchrepro: %s\n%s%s", explanation.headline.c_str(),
               explanation.lines.empty() ? "" : "\n", format_lines(explanation.lines).c_str());
}

Json replay_json(const Capture& capture, const Diagnosis& diagnosis) {
  const Replay& replay = diagnosis.replay;
  const Failed* failure = replay.failure();
  const auto* open = std::get_if<Inconclusive>(&replay.outcome);
  return {
      {"outcome", failure != nullptr ? "failed"
                  : open != nullptr  ? "inconclusive"
                                     : "passed"},
      {"mode", name_of(diagnosis.mode)},
      {"ops_replayed", replay.ops_replayed},
      {"ops_on_stand_ins", replay.ops_on_stand_ins},
      {"ops_skipped", replay.ops_skipped},
      {"reported", or_null(fact(capture, facts::kReported))},
      {"reason", open != nullptr ? Json(open->reason) : Json()},
      {"failure", failure != nullptr ? failure_json(capture, *failure, diagnosis.origin) : Json()}};
}

}  // namespace torchrepro::cli
