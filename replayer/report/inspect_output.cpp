#include "replayer/report/inspect_output.h"

#include <set>
#include <sstream>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/analysis/capture_contents.h"
#include "replayer/report/report_json.h"
#include "replayer/report/report_parts.h"
#include "replayer/report/text_block.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

std::string_view name_of_ending(Ending ending) {
  constexpr std::string_view kNames[] = {"returned", "caught", "raised", "unfinished"};
  return kNames[static_cast<size_t>(ending)];
}

Json tensors_json(const Capture& capture, const std::vector<Value>& values) {
  Json tensors = Json::array();
  for_each_view(values, [&](const View& view) {
    tensors.push_back({{"dtype", info(view.dtype).name},
                       {"shape", view.sizes},
                       {"strides", view.strides},
                       {"device", describe_value({capture.storages[view.storage].device})}});
  });
  return tensors;
}

std::string describe_batch_tensor(const BatchTensor& tensor) {
  const auto& samples = tensor.samples;
  const auto shown = std::span(samples).first(std::min(samples.size(), kMostListed));
  const auto which = samples.empty() ? "samples not known"
                                     : fmt::format("samples {}{}", fmt::join(shown, ", "),
                                                   samples.size() > shown.size() ? ", ..." : "");
  const auto* edited = tensor.edit != BatchTensor::Edit::kNone ? ", edited by the job" : "";
  return describe_value({tensor.view}) + ", " + which + edited;
}

std::vector<TextBlock::Row> summarize_capture(const Capture& capture) {
  std::set<std::string> devices;
  for (const auto& storage : capture.storages) devices.insert(describe_value({storage.device}));
  const auto count = count_saved(capture);
  const auto text = [&](std::string_view key) { return printable(fact(capture, key)); };
  std::vector<TextBlock::Row> rows = {
      {"Reported", printable(summarize_job_error(capture))},
      {"Set-up", fmt::format("torch {}, Python {}, on {}", text(facts::kTorch),
                             text(facts::kPython), fmt::join(devices, ", "))},
      {"Tensors", format_size(count.saved) + " saved" +
                      (count.unsaved > 0 ? ", " + format_size(count.unsaved) + " not saved" : "")}};
  std::istringstream traceback(fact(capture, facts::kTraceback));
  const char* heading = "Traceback";
  for (std::string line; std::getline(traceback, line);)
    rows.push_back({std::exchange(heading, ""), printable(line)});
  for (const auto& op : capture.ops) {
    for (const auto& tensor : op.batch) rows.push_back({"Batch", describe_batch_tensor(tensor)});
  }
  return rows;
}

// "-> float32[16, 10]", or the error that the op raised.
std::string describe_op_ending(const Op& op) {
  if (op.ending != Ending::kReturned)
    return fmt::format("{} {}", name_of_ending(op.ending), printable(first_line(op.error)));
  std::vector<std::string> results;
  results.reserve(op.results.size());
  for (const auto& result : op.results) results.push_back(describe_value(result));
  return fmt::format("-> {}", fmt::join(results, ", "));
}

// Lists one op on each line, under a heading for each step, phase and source line.
std::string list_ops(const Capture& capture, const std::vector<Certainty>& certainties) {
  std::string text;
  std::string heading;
  for (size_t i = 0; i < capture.ops.size(); ++i) {
    const OpSummary op = summarize_op(capture, i);
    auto place = fmt::format("step {}, {}", op.step, name_of(op.phase));
    if (op.source) place = describe_source(*op.source, place.append(", "));
    if (place != heading) text += fmt::format("\n{}\n", heading = place);
    text += fmt::format("{:>7}  {:<11}  {} {}\n", i, name_of(certainties[i]), op.call,
                        describe_op_ending(capture.ops[i]));
  }
  return text;
}

}  // namespace

std::string describe_capture(const Capture& capture, const std::vector<Certainty>& certainties,
                             const std::string& path) {
  const TextBlock block{
      fmt::format("{} holds {}, each marked with how well a CPU replay knows its inputs",
                  printable(path), count_of(std::ssize(capture.ops), "op")),
      summarize_capture(capture)};
  return to_text(block) + list_ops(capture, certainties);
}

Json capture_json(const Capture& capture, const std::vector<Certainty>& certainties) {
  Json entries = Json::array();
  for (size_t i = 0; i < capture.ops.size(); ++i) {
    const Op& op = capture.ops[i];
    const OpSummary summary = summarize_op(capture, i);
    entries.push_back(with_location({{"op", summary.public_name},
                                     {"overload", operator_of(capture, op).overload},
                                     {"phase", name_of(op.phase)},
                                     {"step", op.step}},
                                    summary.source,
                                    {{"module", or_null(summary.module)},
                                     {"inputs", tensors_json(capture, op.arguments)},
                                     {"outputs", tensors_json(capture, op.results)},
                                     {"values", name_of(certainties[i])},
                                     {"ending", name_of_ending(op.ending)},
                                     {"error", or_null(op.error)}}));
  }
  const auto count = count_saved(capture);
  return {{"reported", or_null(fact(capture, facts::kReported))},
          {"facts", capture.facts},
          {"saved_bytes", count.saved},
          {"unsaved_bytes", count.unsaved},
          {"losses", json_array(report_losses(capture), loss_json)},
          {"ops", std::move(entries)}};
}

}  // namespace torchrepro
