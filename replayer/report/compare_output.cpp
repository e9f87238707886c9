#include "replayer/report/compare_output.h"

#include <fmt/format.h>

#include "base/text.h"
#include "replayer/report/job_end_text.h"
#include "replayer/report/report_json.h"
#include "replayer/report/report_parts.h"
#include "replayer/report/report_text.h"
#include "replayer/report/verdict_text.h"

namespace torchrepro {
namespace {

std::string describe_trial(const CompiledTrial& trial) {
  using enum CompiledTrial::Result;
  if (trial.result == kPasses) return "did not reproduce: the ops pass under torch.compile";
  return (trial.result == kFailsAsInJob ? "failed: " : "cannot tell: ") + printable(trial.detail);
}

Json trial_json(const CompiledTrial& trial) {
  constexpr const char* kOutcomes[] = {"failed", "passed", "inconclusive"};
  return {{"outcome", kOutcomes[static_cast<size_t>(trial.result)]},
          {"detail", or_null(trial.detail)}};
}

std::string describe_mode(const Report& report) {
  const bool on_saved_value = report.failure && report.failure->divergence;
  return explain_replay(report).headline +
         (on_saved_value ? ", a value from the job that the CPU does not compute" : "");
}

}  // namespace

std::string describe_comparison(const Capture& capture, const Modes& modes, Verdict verdict) {
  const JobEndReport job = report_job_end(capture, modes.cpu.job, std::nullopt);
  TextBlock table{fmt::format("the job ended with \"{}\"", printable(job.error_summary))};
  for (const auto& [name, diagnosis] : modes.by_name())
    table.add(name, describe_mode(make_report(capture, *diagnosis)));
  if (modes.recorded)
    table.add("recorded", describe_mode(make_report(capture, *modes.recorded)) +
                              ". No mode above runs it as the job did");
  if (modes.compiled) table.add("compiled", describe_trial(*modes.compiled));
  const auto text = describe_verdict(capture, modes, verdict);
  TextBlock conclusion;
  conclusion.add("Verdict", text.name + ". " + text.explanation);
  if (text.rests_on_job_end) {
    add_ops_at_end(conclusion, job);
    add_circumstances(conclusion, job);
  }
  conclusion.add("Next", text.next);
  return to_text(table) + "\n" + to_text(conclusion.rows);
}

Json comparison_json(const Capture& capture, const Modes& modes, Verdict verdict) {
  Json replays;
  for (const auto& [name, diagnosis] : modes.by_name())
    replays[name] = report_json(make_report(capture, *diagnosis));
  const auto text = describe_verdict(capture, modes, verdict);
  const auto& divergence =
      modes.wrong_kernel ? modes.wrong_kernel : modes.cpu.recomputation.divergence;
  return {{"verdict", text.name},
          {"explanation", text.explanation},
          {"next", text.next},
          {"divergence",
           divergence ? divergence_json(report_divergence(capture, *divergence)) : Json()},
          {"memory", Json(replays["cpu"]["memory"])},
          {"compiled", modes.compiled ? trial_json(*modes.compiled) : Json()},
          {"modes", replays}};
}

}  // namespace torchrepro
