#include "replayer/report/report_json.h"

#include <ranges>

#include "base/text.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

constexpr size_t kMostHoldersInJson = 20;

// The names are in the order of the enumerators.
template <typename Enum>
Json enumerator_json(Enum value, std::initializer_list<const char*> names) {
  return std::data(names)[static_cast<size_t>(value)];
}

Json op_json(const OpSummary& op) {
  return with_location({{"op", op.public_name}, {"index", op.index}}, op.source);
}

Json frame_json(const SourceLocation& frame) {
  return with_location({}, frame, {{"function", frame.function}});
}

Json origin_json(const OriginReport& origin) {
  if (origin.kind == Origin::Kind::kUnknown) return {};
  const bool is_in_batch = origin.kind == Origin::Kind::kBatch;
  const Json producer = enumerator_json(
      origin.produced_by, {"dataset", "collator", "padding", "collator", "edit", "edit"});
  return {{"kind", enumerator_json(origin.kind, {"unknown", "batch", "weight", "input", "constant",
                                                 "computed"})},
          {"position", is_in_batch ? Json(origin.position) : Json()},
          {"made_by", is_in_batch ? producer : Json()},
          {"changed_by", json_array(origin.changed_by, op_json)}};
}

Json first_nan_json(const FirstNanReport& first_nan) {
  Json out = op_json(first_nan.op);
  out["source"] = enumerator_json(first_nan.source, {"unknown", "made", "came_in", "received"});
  out["spread_by"] = json_array(first_nan.spread_by, op_json);
  return out;
}

Json rejected_tensor_json(const RejectedTensorReport& tensor) {
  return with_location({{"arguments", tensor.parameters},
                        {"dtype", info(tensor.dtype).name},
                        {"shape", tensor.sizes},
                        {"op", tensor.made_by}},
                       tensor.made_at);
}

Json holder_json(const OutOfMemoryReport::Holder& holder) {
  return with_location(
      {{"bytes", holder.bytes}, {"tensors", holder.tensors}, {"op", or_null(holder.operator_name)}},
      holder.source, {{"module", or_null(holder.module)}});
}

Json out_of_memory_json(const std::optional<OutOfMemoryReport>& memory) {
  if (!memory) return {};
  return {
      {"device", describe_value({memory->device})},
      {"step_too_large", memory->is_step_too_large},
      {"largest", json_array(std::views::take(memory->largest, kMostHoldersInJson), holder_json)}};
}

// The cause is shown as it is stored, with a line in place of each frame's number.
Json cause_json(const std::optional<CauseReport>& report) {
  if (!report) return {};
  auto members = cause_to_json(report->cause);
  for_each_place(members, [&](nlohmann::json& place) {
    const auto& [own, innermost, module] = report->places.at(place.at("frame"));
    place = with_location(
        {{"step", place.at("step")}, {"op", or_null(place.at("op").get<std::string>())}}, own,
        {{"source", statement_json(own)},
         {"module", or_null(module)},
         {"library", innermost ? frame_json(*innermost) : Json()}});
  });
  return members;
}

Json non_finite_event_json(const NonFiniteEventReport& event) {
  const auto& batch = event.batch;
  const bool is_checked = batch && batch->result != BatchFiniteness::Result::kNotSaved;
  return with_location(
      {{"step", event.step}}, event.source,
      {{"went_on", event.job_continued},
       {"samples", batch ? null_if_empty(batch->samples.indices) : Json()},
       {"batch_finite",
        is_checked ? Json(batch->result == BatchFiniteness::Result::kFinite) : Json()},
       {"non_finite_samples", batch ? null_if_empty(batch->non_finite_samples.indices) : Json()},
       {"skipped_steps", or_null(event.skipped_steps)},
       {"spoiled_statistics", event.corrupted_statistics.has_value()},
       {"first_jump", event.first_jump ? loss_json(event.first_jump->loss) : Json()},
       {"diverged", event.diverged}});
}

Json census_json(const SampleCensus& census) {
  return {{"count", census.others},
          {"samples", census.samples},
          {"checked", census.checked},
          {"total", or_null(census.total)},
          {"complete", census.is_complete()}};
}

Json number_json(const std::optional<Number>& number) {
  return number ? Json(to_string(*number)) : Json();
}

Json access_json(const std::optional<StrayAccessReport>& access) {
  if (!access) return {};
  const bool is_assert = access->kind == StrayAccess::Kind::kAssert;
  return with_location(
      {{"kind", enumerator_json(access->kind, {"read", "write", "update", "assert"})}},
      access->source,
      {{"source", statement_json(access->source)},
       {"program", access->program},
       {"argument", or_null(access->tensor)},
       {"element", is_assert ? Json() : Json(access->element)},
       {"bytes_outside", is_assert ? Json() : Json(access->distance)},
       {"overflow", or_null(access->overflow)}});
}

Json fault_json(const KernelFaultReport& fault) {
  const auto values_json = [](const KernelFaultReport::Argument& argument) -> Json {
    return {{"argument", argument.name},
            {"least", number_json(argument.values.least)},
            {"most", number_json(argument.values.most)},
            {"nans", argument.values.nans}};
  };
  const bool is_freed = fault.evidence == KernelFault::Evidence::kFreedMemory;
  return {
      {"evidence", enumerator_json(fault.evidence, {"marks", "rerun", "interpreter",
                                                    "refused_launch", "freed_memory"})},
      {"access", access_json(fault.access)},
      {"values", json_array(fault.arguments, values_json)},
      {"odd", fault.novelties},
      {"huge", json_array(std::views::keys(fault.huge_tensors), std::identity())},
      {"oversized_grid", fault.grid ? Json(fault.grid->size) : Json()},
      {"freed", is_freed ? with_location({{"bytes", fault.freed_bytes}}, fault.freed_at) : Json()}};
}

Json device_stop_json(const std::optional<DeviceStopReport>& stop) {
  if (!stop) return {};
  return {{"after", stop->last_completed ? op_json(*stop->last_completed) : Json()},
          {"before", stop->first_not_run ? op_json(*stop->first_not_run) : Json()},
          {"ops", json_array(stop->ops, op_json)},
          {"function", stop->function.empty()
                           ? Json()
                           : with_location({{"name", stop->function}}, stop->called_at)},
          {"odd", stop->novelties},
          {"passed_again", stop->rerun == DeviceStop::Rerun::kPassed}};
}

void set_failing_op_keys(Json& out, const FailureReport& failure, const OpSummary& op) {
  out.update(with_location({{"op", op.public_name}, {"phase", name_of(op.phase)}}, op.source));
  out["index"] = op.index;
  out["step"] = op.step;
  if (failure.fault) out["kernel"] = fault_json(*failure.fault);
  out["source"] = statement_json(op.source);
  out["module"] = or_null(op.module);
  out["stack"] = null_if_empty(json_array(failure.stack, frame_json));
  out["origin"] = origin_json(failure.origin);
  if (failure.first_nan) out["non_finite"] = first_nan_json(*failure.first_nan);
  out["divergence"] = divergence_json(failure.divergence);
  if (failure.graph != FailureReport::Graph::kNone)
    out["inside"] = failure.graph == FailureReport::Graph::kInductor ? "compiled" : "cuda_graph";
  out["made"] = null_if_empty(json_array(failure.rejected_tensors, rejected_tensor_json));
}

void set_bad_value_keys(Json& out, const BadValueReport& bad, const OriginReport& origin) {
  out["value_text"] = to_string(bad.value);
  out["position"] = bad.position;
  out["bad_elements"] = or_null(bad.bad_elements);
  if (origin.samples) out["samples"] = origin.samples->indices;
  if (!bad.rule) return;
  std::visit([&](auto value) { out["value"] = value; }, bad.value);
  out["limit"] = or_null(bad.rule->limit);
  out["argument"] = bad.rule->parameter;
}

void set_data_keys(Json& out, const DataReport& data, const OriginReport& origin) {
  out["dataset"] = data.loader ? Json(data.loader->dataset.name) : Json();
  out["field"] = or_null(origin.field);
  out["loader"] = loader_json(data.loader);
  out["suspects"] = null_if_empty(data.suspects);
  out["by_majority"] = data.suspects_are_by_majority;
  out["descriptions"] = null_if_empty(json_array(
      data.samples, [](const SampleReport& sample) { return sample_json(sample.description); }));
  out["others"] = data.census ? census_json(*data.census) : Json();
}

}  // namespace

Json divergence_json(const std::optional<DivergenceReport>& divergence) {
  if (!divergence) return {};
  Json out = op_json(divergence->op);
  out["position"] = divergence->position;
  out["on_device"] = to_string(divergence->on_device);
  out["on_cpu"] = to_string(divergence->on_cpu);
  out["repeated"] = divergence->repeated;
  return out;
}

Json loader_json(const std::optional<LoaderReport>& loader) {
  if (!loader) return {};
  return with_location(
      {}, loader->source,
      {{"source", statement_json(loader->source)}, {"stream", loader->dataset.is_iterable}});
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

Json loss_json(const LossReport& loss) {
  return with_location({{"step", loss.step},
                        {"value", loss.value},
                        {"value_text", to_string(loss.value)},
                        {"learning_rate", or_null(loss.learning_rate)},
                        {"samples", null_if_empty(loss.samples)},
                        {"dataset", or_null(loss.dataset)},
                        {"trained", loss.trained}},
                       loss.source);
}

Json failure_json(const Report& report) {
  if (!report.failure) return {};
  const FailureReport& failure = *report.failure;
  // Every failure has all keys, in this order.
  Json out;
  for (const char* key :
       {"op",         "phase",      "step",         "rank",     "file",    "line",
        "message",    "value",      "limit",        "position", "samples", "source",
        "argument",   "value_text", "bad_elements", "module",   "stack",   "origin",
        "non_finite", "divergence", "inside",       "made",     "index",   "kernel"}) {
    out[key] = nullptr;
  }
  out["rank"] = or_null(parse_integer(report.job.rank));
  out["message"] = failure.message;
  out["values"] = name_of(failure.certainty);
  set_data_keys(out, report.data, failure.origin);
  if (failure.op) set_failing_op_keys(out, failure, *failure.op);
  if (failure.is_in_input) out["phase"] = "input";
  if (failure.bad_value) set_bad_value_keys(out, *failure.bad_value, failure.origin);
  if (failure.bad_value && failure.fault) {
    out["argument"] = failure.bad_value->tensor;
    std::visit([&](auto value) { out["value"] = value; }, failure.bad_value->value);
  }
  return out;
}

Json report_json(const Report& report) {
  const ReplayReport& replay = report.replay;
  const bool is_inconclusive = replay.result == ReplayReport::Result::kInconclusive;
  const auto& event = report.non_finite_event;
  return {{"outcome", enumerator_json(replay.result, {"failed", "passed", "inconclusive"})},
          {"mode", name_of(replay.mode)},
          {"replayed", !replay.is_from_recording},
          {"ops_replayed", replay.ops_replayed},
          {"ops_on_stand_ins", replay.ops_on_placeholders},
          {"ops_skipped", replay.ops_skipped},
          {"reported", or_null(report.job.error)},
          {"reason", is_inconclusive ? Json(replay.inconclusive_reason) : Json()},
          {"failure", failure_json(report)},
          {"stopped", device_stop_json(report.job.device_stop)},
          {"memory", out_of_memory_json(report.job.out_of_memory)},
          {"cause", cause_json(report.cause)},
          {"alarm", event ? non_finite_event_json(*event) : Json()},
          {"losses", json_array(report.losses, loss_json)},
          {"next", or_null(report.advice)}};
}

}  // namespace torchrepro
