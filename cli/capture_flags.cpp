#include "cli/capture_flags.h"

#include <cstdio>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/usage.h"
#include "formats/file/attachments.h"
#include "replayer/analysis/ranks.h"
#include "replayer/engine/libraries.h"
#include "replayer/engine/triton_helper.h"
#include "replayer/report/peers_text.h"

namespace torchrepro::cli {

void add_capture_flags(CLI::App& parser, CaptureFlags& flags) {
  parser
      .add_option("capture", flags.capture,
                  "What `torchrepro record` wrote: a file, a folder, or a .zip, .tar.gz or .gz")
      ->required()
      ->type_name("");
  parser.add_flag("--json", flags.json, "Print one JSON object on stdout, and nothing else");
  parser
      .add_option_function<std::string>(
          "--memory", [&](const std::string& size) { flags.replay.memory = parse_memory(size); },
          "The most host memory that a replay may take (default: 3/4 of what is allowed)")
      ->type_name("SIZE");
  parser
      .add_option_function<std::vector<std::string>>(
          "--limit",
          [&](const std::vector<std::string>& settings) {
            for (const auto& setting : settings) set_limit(flags.limits, setting);
          },
          "Raise a limit on what the capture may hold, as its read error says; repeatable")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

void add_load_flag(CLI::App& parser, CaptureFlags& flags) {
  parser
      .add_option("--load", flags.libraries,
                  "Load a library with a device or custom ops; repeatable")
      ->type_name("LIBRARY")
      ->allow_extra_args(false);
}

void add_trust_flag(CLI::App& parser, CaptureFlags& flags) {
  parser.add_flag(
      "--trust", flags.trusts_source,
      "Run the source of the capture's Triton kernels, which can do anything that you can");
}

void add_timeout_flag(CLI::App& parser, double& seconds, const std::string& help) {
  parser.add_option("--timeout", seconds, help)->type_name("SECONDS")->check(decimal_seconds());
}

void add_mode_flag(CLI::App& parser, CaptureFlags& flags) {
  const auto set_mode = [&flags](const std::string& name) {
    flags.has_explicit_mode = true;
    flags.replay.mode = name == "cpu" ? Mode::kCpu : name == "gpu" ? Mode::kGpu : Mode::kBlocking;
  };
  parser
      .add_option_function<std::string>(
          "--mode", set_mode,
          "cpu (the default); gpu, on one device; or blocking, which waits after each op")
      ->type_name("MODE")
      ->transform(CLI::IsMember({"cpu", "gpu", "blocking"}, CLI::ignore_case).description(""));
}

Capture open_capture(const CaptureFlags& flags) {
  auto [found, skipped] = open_attachment(flags.capture, flags.limits);
  for (const auto& reason : skipped)
    std::fprintf(stderr, "torchrepro: warning: skipping a file: %s\n", reason.c_str());
  load_libraries(flags.libraries);
  constexpr double kSecondsForKernels = 60;
  if (flags.trusts_source) trust_triton_source(python_program(), kSecondsForKernels);
  if (found.size() > 1) {
    const auto job = std::span(found).first(put_first_failure_first(found, flags.replay));
    std::fputs(describe_chosen_capture(found.size(), job, relate_to_peers(job)).c_str(), stderr);
  }
  return std::move(found[0].capture);
}

}  // namespace torchrepro::cli
