#include "cli/minimize_autograd.h"

#include "cli/commands.h"
#include "minimizer/export/autograd_script.h"
#include "minimizer/shareable_case.h"
#include "replayer/report/bug_report.h"
#include "replayer/report/cause_text.h"
#include "replayer/report/minimize_output.h"

namespace torchrepro::cli {

bool minimize_autograd_error(const Capture& capture, const CaptureFlags& flags,
                             ResultFolder& folder) {
  const auto cause = stored_cause(capture);
  if (!cause || !is_autograd_error(*cause)) return false;
  const auto script =
      minimizer::autograd_script(capture, *cause, python_program(), flags.replay.memory);
  const Capture shared = minimizer::shareable_case(keep_ops(capture, {}), "");
  const BugReport bug{.failure = {.message = describe_autograd_error(*cause),
                                  .op = OpSummary{.operator_name = "backward"}},
                      .responsibility = Responsibility::kAutogradRule,
                      .device_type = "cpu",
                      .script = script.text,
                      .script_confirmed = script.unconfirmed_reason.empty(),
                      .facts = shared.facts};
  folder.write(shared, {{"repro.py", script.text}, {"report.md", to_markdown(bug)}});
  const MinimizeReport report{.unconfirmed_reason = script.unconfirmed_reason,
                              .folder = folder.path()};
  if (flags.json) {
    print_json(minimized_json(report));
  } else {
    std::fputs((describe_autograd_script(script.text) + describe_minimized(report)).c_str(),
               stdout);
  }
  return true;
}

}  // namespace torchrepro::cli
