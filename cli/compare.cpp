#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "diagnosis/comparison.h"

namespace torchrepro::cli {

int compare_command(const CaptureFlags& flags) {
  const Capture capture = open_capture(flags);
  const Modes modes = replay_in_every_mode(capture, flags.replay);
  const Verdict verdict = judge_modes(capture, modes);
  const auto rows = modes.by_name();
  if (flags.json) {
    Json answers;
    for (const auto& [name, diagnosis] : rows) answers[name] = replay_json(capture, *diagnosis);
    print_json({{"verdict", verdict.name},
                {"explanation", verdict.text},
                {"next", verdict.next},
                {"modes", answers}});
    return kDone;
  }
  Explanation table{fmt::format("the job ended with \"{}\"", reported_line(capture)), {}};
  for (const auto& [name, diagnosis] : rows)
    table.lines.push_back({name, explain_replay(capture, *diagnosis).headline});
  print(stdout, table);
  fmt::print("\n{}", format_lines({{"Verdict", verdict.name + ". " + verdict.text},
                                   {"Next", verdict.next}}));
  return kDone;
}

}  // namespace torchrepro::cli
