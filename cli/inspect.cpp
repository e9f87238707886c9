#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <sstream>

#include "base/text.h"
#include "cli/commands.h"
#include "formats/facts.h"
#include "pytorch/ops/display_name.h"
#include "replayer/engine/certainty_estimate.h"
#include "replayer/report/json.h"
#include "replayer/report/layout.h"
#include "replayer/report/trace_text.h"

namespace torchrepro::cli {
namespace {

std::string_view name_of(Ending ending) {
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

Json capture_json(const Capture& capture, const std::vector<Certainty>& certainties) {
  Json entries = Json::array();
  for (size_t i = 0; i < capture.ops.size(); ++i) {
    const Op& op = capture.ops[i];
    const Frame* frame = source_of(capture, op);
    entries.push_back({{"op", ops::public_name(capture, op)},
                       {"overload", operator_of(capture, op).overload},
                       {"phase", torchrepro::name_of(op.phase)},
                       {"step", op.step},
                       {"file", frame != nullptr ? Json(frame->file) : Json()},
                       {"line", frame != nullptr ? Json(frame->line) : Json()},
                       {"module", or_null(module_of(capture, op))},
                       {"inputs", tensors_json(capture, op.arguments)},
                       {"outputs", tensors_json(capture, op.results)},
                       {"values", torchrepro::name_of(certainties[i])},
                       {"ending", name_of(op.ending)},
                       {"error", or_null(op.error)}});
  }
  const auto count = count_saved(capture);
  return {{"reported", or_null(fact(capture, facts::kReported))},
          {"facts", capture.facts},
          {"saved_bytes", count.saved},
          {"unsaved_bytes", count.unsaved},
          {"losses", losses_json(capture)},
          {"ops", std::move(entries)}};
}

std::vector<Explanation::Line> summary_of(const Capture& capture) {
  std::set<std::string> devices;
  for (const auto& storage : capture.storages) devices.insert(describe_value({storage.device}));
  const auto count = count_saved(capture);
  const auto text = [&](std::string_view key) { return printable(fact(capture, key)); };
  std::vector<Explanation::Line> lines = {
      {"Reported", reported_line(capture)},
      {"Set-up", fmt::format("torch {}, Python {}, on {}", text(facts::kTorch),
                             text(facts::kPython), fmt::join(devices, ", "))},
      {"Tensors", format_size(count.saved) + " saved" +
                      (count.unsaved > 0 ? ", " + format_size(count.unsaved) + " not saved" : "")}};
  std::istringstream traceback(fact(capture, facts::kTraceback));
  const char* label = "Traceback";
  for (std::string line; std::getline(traceback, line);)
    lines.push_back({std::exchange(label, ""), printable(line)});
  for (const auto& op : capture.ops) {
    for (const auto& tensor : op.batch) {
      const auto& samples = tensor.samples;
      const auto shown = std::span(samples).first(std::min<size_t>(samples.size(), 8));
      const auto which = samples.empty()
                             ? "samples not known"
                             : fmt::format("samples {}{}", fmt::join(shown, ", "),
                                           samples.size() > shown.size() ? ", ..." : "");
      const auto* edited = tensor.edit != BatchTensor::Edit::kNone ? ", edited by the job" : "";
      lines.push_back({"Batch", describe_value({tensor.view}) + ", " + which + edited});
    }
  }
  return lines;
}

void print_ops(const Capture& capture, const std::vector<Certainty>& certainties) {
  std::string heading;
  for (size_t i = 0; i < capture.ops.size(); ++i) {
    const Op& op = capture.ops[i];
    const Frame* frame = source_of(capture, op);
    auto place = fmt::format("step {}, {}", op.step, torchrepro::name_of(op.phase));
    if (frame != nullptr) place = describe_source(capture, *frame, place.append(", "));
    if (place != heading) fmt::print("\n{}\n", heading = place);
    std::vector<std::string> results;
    results.reserve(op.results.size());
    for (const auto& result : op.results) results.push_back(describe_value(result));
    const auto end = op.ending == Ending::kReturned ? fmt::format("-> {}", fmt::join(results, ", "))
                                                    : fmt::format("{} {}", name_of(op.ending),
                                                                  printable(first_line(op.error)));
    fmt::print("{:>7}  {:<11}  {} {}\n", i, torchrepro::name_of(certainties[i]),
               describe_call(capture, op), end);
  }
}

}  // namespace

int inspect_command(const CaptureFlags& flags) {
  const Capture capture = open_capture(flags);
  const auto certainties = estimate_certainty(capture, flags.replay);
  if (flags.json) {
    print_json(capture_json(capture, certainties));
    return kDone;
  }
  print(stdout, {fmt::format("{} holds {}, each marked with how well a CPU replay knows its inputs",
                             printable(flags.capture), count_of(std::ssize(capture.ops), "op")),
                 summary_of(capture)});
  print_ops(capture, certainties);
  return kDone;
}

}  // namespace torchrepro::cli
