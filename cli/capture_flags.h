#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "formats/file/capture_limits.h"
#include "formats/trace.h"
#include "replayer/engine/options.h"

// The flags that the commands which read a capture share, and the function that opens the capture.
namespace torchrepro::cli {

struct CaptureFlags {
  std::string capture;
  bool json = false;
  bool trusts_source = false;
  bool has_explicit_mode = false;
  std::vector<std::string> libraries;
  ReplayOptions replay;
  Limits limits;
};

// Adds the capture's path, --json, --memory and --limit.
void add_capture_flags(CLI::App& parser, CaptureFlags& flags);

void add_mode_flag(CLI::App& parser, CaptureFlags& flags);
void add_load_flag(CLI::App& parser, CaptureFlags& flags);
void add_trust_flag(CLI::App& parser, CaptureFlags& flags);
void add_timeout_flag(CLI::App& parser, double& seconds, const std::string& help);

// Reads the capture, and applies --load and --trust. If a folder or an archive holds several
// captures, it returns the capture of the process whose failure caused the others.
Capture open_capture(const CaptureFlags& flags);

}  // namespace torchrepro::cli
