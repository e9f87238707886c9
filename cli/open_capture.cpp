#include "cli/commands.h"

#include <cstdio>
#include <cstdlib>

#include "base/text.h"
#include "formats/file/attachments.h"
#include "replayer/analysis/ranks.h"
#include "replayer/engine/libraries.h"
#include "replayer/report/peers_text.h"

namespace torchrepro::cli {

std::string python_program() {
  const char* python = std::getenv("TORCHREPRO_PYTHON");
  return python != nullptr ? python : "python3";
}

Capture open_capture(const CaptureFlags& flags) {
  auto [found, skipped] = open_attachment(flags.capture, flags.limits);
  for (const auto& reason : skipped)
    std::fprintf(stderr, "torchrepro: warning: skipping a file: %s\n", reason.c_str());
  load_libraries(flags.libraries);
  if (found.size() > 1) {
    const auto job = std::span(found).first(put_first_failure_first(found, flags.replay));
    std::fprintf(stderr,
                 "torchrepro: of %zu captures, taking the first failure of the latest job: %s\n",
                 found.size(), printable(found[0].name).c_str());
    if (const auto findings = relate_to_peers(job); !findings.last_collectives.empty())
      std::fputs(format_lines(describe_peers(job, findings)).c_str(), stderr);
  }
  return std::move(found[0].capture);
}

}  // namespace torchrepro::cli
