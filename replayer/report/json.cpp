#include "replayer/report/json.h"

#include "base/text.h"
#include "formats/facts.h"
#include "pytorch/ops/display_name.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/report/advice_text.h"
#include "replayer/report/job_end_text.h"
#include "replayer/report/origin_text.h"
#include "replayer/report/trace_text.h"
#include "replayer/report/verdict_text.h"

namespace torchrepro {
namespace {

Json op_json(const Capture& capture, size_t index) {
  const Frame* frame = source_of(capture, capture.ops[index]);
  return {{"op", ops::public_name(capture, capture.ops[index])},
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
  constexpr const char* kProducers[] = {"dataset",  "collator", "padding",
                                        "collator", "edit",     "edit"};
  if (origin.kind == Origin::Kind::kUnknown) return {};
  return {{"kind", kKinds[static_cast<size_t>(origin.kind)]},
          {"position", origin.kind == Origin::Kind::kBatch ? Json(origin.position) : Json()},
          {"made_by", origin.kind == Origin::Kind::kBatch
                          ? Json(kProducers[static_cast<size_t>(origin.produced_by)])
                          : Json()},
          {"changed_by", ops_json(capture, origin.changed_by)}};
}

// As text, since JSON has no NaN or inf.
Json divergence_json(const Capture& capture, const std::optional<Divergence>& divergence) {
  if (!divergence) return {};
  Json out = op_json(capture, divergence->op);
  out["position"] = divergence->position;
  out["on_device"] = to_string(divergence->on_device);
  out["on_cpu"] = to_string(divergence->on_cpu);
  out["repeated"] = divergence->repeated;
  return out;
}

Json memory_json(const Capture& capture, const JobEnd& job) {
  constexpr size_t kMostHolders = 20;
  if (!job.out_of_memory) return {};
  Json largest = Json::array();
  for (const auto& [bytes, count, operator_id, source] : job.out_of_memory->holders) {
    if (largest.size() == kMostHolders) break;
    largest.push_back({{"bytes", bytes},
                       {"tensors", count},
                       {"op", operator_id ? Json(capture.operators[*operator_id].name) : Json()},
                       {"file", source != nullptr ? Json(source->file) : Json()},
                       {"line", source != nullptr ? Json(source->line) : Json()}});
  }
  return {{"device", describe_value({job.out_of_memory->device})}, {"largest", largest}};
}

Json trial_json(const std::optional<CompiledTrial>& trial) {
  constexpr const char* kOutcomes[] = {"failed", "passed", "inconclusive"};
  if (!trial) return {};
  return {{"outcome", kOutcomes[static_cast<size_t>(trial->result)]},
          {"detail", or_null(trial->detail)}};
}

Json made_json(const Capture& capture, const std::vector<MadeTensor>& tensors) {
  Json list;
  for (const auto& [parameters, view] : tensors) {
    const Storage& storage = capture.storages[view.storage];
    const Frame* frame = source_of(capture, storage.made_at);
    list.push_back({{"arguments", parameters},
                    {"dtype", info(view.dtype).name},
                    {"shape", view.sizes},
                    {"op", storage.made_by},
                    {"file", frame->file},
                    {"line", frame->line}});
  }
  return list;
}

Json loss_json(const Capture& capture, const Loss& loss) {
  const Frame* frame = source_of(capture, loss.frame);
  const Loader* loader = loader_of(capture, loss.loader);
  return {{"step", loss.step},
          {"value", loss.value},
          {"value_text", to_string(loss.value)},
          {"learning_rate", or_null(loss.learning_rate)},
          {"samples", loss.samples.empty() ? Json() : Json(loss.samples)},
          {"dataset", loader != nullptr ? Json(loader->dataset) : Json()},
          {"trained", loss.trained},
          {"file", frame != nullptr ? Json(frame->file) : Json()},
          {"line", frame != nullptr ? Json(frame->line) : Json()}};
}

Json non_finite_event_json(const Capture& capture, const std::optional<NonFiniteEvent>& alarm) {
  if (!alarm) return {};
  const auto& [op, curve, batch, corrupted_buffer, in_evaluation] = *alarm;
  const Frame* frame = source_of(capture, capture.ops[op]);
  const auto list = [](const Shape& samples) { return samples.empty() ? Json() : Json(samples); };
  const bool is_checked = batch && batch->result != BatchCheck::Result::kNotSaved;
  return {
      {"step", capture.ops[op].step},
      {"file", frame != nullptr ? Json(frame->file) : Json()},
      {"line", frame != nullptr ? Json(frame->line) : Json()},
      {"went_on", capture.facts.contains(facts::kWentOn)},
      {"samples", batch ? list(batch->samples) : Json()},
      {"batch_finite", is_checked ? Json(batch->result == BatchCheck::Result::kFinite) : Json()},
      {"non_finite_samples", batch ? list(batch->non_finite_samples) : Json()},
      {"skipped_steps", or_null(parse_integer(fact(capture, facts::kSkippedSteps)))},
      {"spoiled_statistics", corrupted_buffer.has_value()},
      {"first_jump",
       curve.first_jump ? loss_json(capture, capture.losses[curve.first_jump->loss]) : Json()},
      {"diverged", curve.diverged}};
}

void add_samples(Json& out, const Capture& capture, const Diagnosis& diagnosis) {
  const Loader* loader = loader_behind(capture, diagnosis);
  const auto suspects = suspects_of(diagnosis);
  out["dataset"] = loader != nullptr ? Json(loader->dataset) : Json();
  out["field"] = or_null(diagnosis.origin.field);
  out["loader"] = loader != nullptr ? loader_json(*loader) : Json();
  out["suspects"] = suspects.empty() ? Json() : Json(suspects);
  out["by_majority"] = !suspects.empty() && diagnosis.findings->by_majority;
  out["descriptions"] = nullptr;
  out["others"] = nullptr;
  if (diagnosis.findings == nullptr) return;
  if (const auto& census = diagnosis.findings->census) {
    out["others"] = {{"count", census->others},
                     {"samples", census->samples},
                     {"checked", census->checked},
                     {"total", or_null(census->total)},
                     {"complete", census->is_complete()}};
  }
  for (const auto& sample : diagnosis.findings->described)
    out["descriptions"].push_back(sample_json(sample));
  if (!diagnosis.findings->op) out["phase"] = "input";
}

Json failure_json(const Capture& capture, const Diagnosis& diagnosis) {
  const Failed& failure = *diagnosis.replay.failure();
  const Origin& origin = diagnosis.origin;
  Json out;
  for (const char* key :
       {"op",         "phase",      "step",         "rank",     "file",    "line",
        "message",    "value",      "limit",        "position", "samples", "source",
        "argument",   "value_text", "bad_elements", "module",   "stack",   "origin",
        "non_finite", "divergence", "inside",       "made"}) {
    out[key] = nullptr;
  }
  out["rank"] = or_null(parse_integer(fact(capture, facts::kRank)));
  out["message"] = failure.message;
  out["values"] = name_of(failure.certainty);
  add_samples(out, capture, diagnosis);
  if (!failure.op) return out;
  const Op& op = capture.ops[*failure.op];
  out["op"] = ops::public_name(capture, op);
  out["phase"] = name_of(op.phase);
  out["step"] = op.step;
  if (const Frame* frame = source_of(capture, op)) {
    out["file"] = frame->file;
    out["line"] = frame->line;
    out["source"] = or_null(frame->text);
  }
  if (op.graph_run != 0)
    out["inside"] = is_in_inductor_graph(capture, op) ? "compiled" : "cuda_graph";
  if (!failure.bad_element && diagnosis.job.fatal_op == failure.op)
    out["made"] = made_json(capture, diagnosis.job.made);
  out["module"] = or_null(module_of(capture, op));
  for (const Frame* frame : stack_of(capture, op)) {
    out["stack"].push_back(
        {{"file", frame->file}, {"line", frame->line}, {"function", frame->function}});
  }
  out["origin"] = origin_json(capture, origin);
  out["divergence"] = divergence_json(capture, diagnosis.recomputation.divergence);
  if (const auto& found = failure.non_finite) {
    if (found->source == NonFinite::Source::kAlreadyInInput) out["phase"] = "input";
    out["value_text"] = to_string(found->value);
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
  if (const auto operand = operand_of(capture, failure); operand && failure.bad_element) {
    // JSON has no NaN or inf: those are null here, and spelled out in value_text.
    std::visit([&](auto value) { out["value"] = value; }, failure.bad_element->value);
    out["value_text"] = to_string(failure.bad_element->value);
    out["limit"] = or_null(operand->limit);
    out["position"] = position_in_argument(*operand, *failure.bad_element);
    out["samples"] = or_null(origin.samples);
    out["argument"] = operand->check->operand;
    out["bad_elements"] = or_null(failure.bad_element->count);
  }
  return out;
}

}  // namespace

void print_json(const Json& object) {
  std::puts(object.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace).c_str());
}

Json losses_json(const Capture& capture) {
  Json list = Json::array();
  for (const Loss& loss : capture.losses) list.push_back(loss_json(capture, loss));
  return list;
}

Json loader_json(const Loader& loader) {
  const bool has_place = !loader.file.empty();
  return {{"file", or_null(loader.file)},
          {"line", has_place ? Json(loader.line) : Json()},
          {"source", or_null(loader.text)},
          {"stream", loader.stream}};
}

Json sample_json(const SampleDescription& sample) {
  Json fields = Json::object();
  for (const auto& [name, text] : sample.fields) fields[name] = text;
  return {{"index", sample.index},
          {"part", or_null(sample.part)},
          {"files", sample.files},
          {"class_name", or_null(sample.class_name)},
          {"fields", fields},
          {"difference", or_null(sample.difference)},
          {"error", or_null(sample.error)},
          {"passed_again", sample.passed_again}};
}

Json replay_json(const Capture& capture, const Diagnosis& diagnosis) {
  const Replay& replay = diagnosis.replay;
  const Failed* failure = replay.failure();
  const auto* open = replay.doubt();
  return {{"outcome", failure != nullptr ? "failed"
                      : open != nullptr  ? "inconclusive"
                                         : "passed"},
          {"mode", name_of(diagnosis.mode)},
          {"ops_replayed", replay.ops_replayed},
          {"ops_on_stand_ins", replay.ops_on_stand_ins},
          {"ops_skipped", replay.ops_skipped},
          {"reported", or_null(fact(capture, facts::kReported))},
          {"reason",
           open != nullptr ? Json(describe_inconclusive(capture, *open, diagnosis.mode)) : Json()},
          {"failure", failure != nullptr ? failure_json(capture, diagnosis) : Json()},
          {"memory", memory_json(capture, diagnosis.job)},
          {"alarm", non_finite_event_json(capture, diagnosis.alarm)},
          {"losses", losses_json(capture)},
          {"next", or_null(describe_advice(capture, diagnosis))}};
}

Json comparison_json(const Capture& capture, const Modes& modes, Verdict verdict) {
  Json answers;
  for (const auto& [name, diagnosis] : modes.by_name())
    answers[name] = replay_json(capture, *diagnosis);
  const auto text = describe_verdict(capture, modes, verdict);
  return {{"verdict", text.name},
          {"explanation", text.explanation},
          {"next", text.next},
          {"divergence",
           divergence_json(capture, modes.wrong_kernel ? modes.wrong_kernel
                                                       : modes.cpu.recomputation.divergence)},
          {"memory", memory_json(capture, modes.cpu.job)},
          {"compiled", trial_json(modes.compiled)},
          {"modes", answers}};
}

}  // namespace torchrepro
