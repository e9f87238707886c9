#include "cli/capture_flags.h"
#include "cli/commands.h"
#include "replayer/engine/certainty_estimate.h"
#include "replayer/report/inspect_output.h"

namespace torchrepro::cli {
namespace {

int run_inspect(const CaptureFlags& flags) {
  const Capture capture = open_capture(flags);
  const auto certainties = estimate_certainty(capture, flags.replay);
  if (flags.json) {
    print_json(capture_json(capture, certainties));
  } else {
    std::fputs(describe_capture(capture, certainties, flags.capture).c_str(), stdout);
  }
  return kDone;
}

}  // namespace

Command define_inspect(CLI::App& parser) {
  const auto flags = std::make_shared<CaptureFlags>();
  parser.description("List what a capture holds");
  add_capture_flags(parser, *flags);
  return {[flags] { return run_inspect(*flags); }};
}

}  // namespace torchrepro::cli
