#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/file/capture_limits.h"
#include "formats/trace.h"
#include "replayer/engine/options.h"

// One function for each command, in the file of its name. main.cpp parses the flags and calls one.
// Each returns the exit code, and throws InputError for bad usage or a file that cannot be read.
namespace torchrepro::cli {

constexpr int kDone = 0;
constexpr int kFailure = 1;
constexpr int kBadInput = 2;
constexpr int kCannotTell = 125;

struct RecordFlags {
  std::string folder = "torchrepro-out";
  std::string memory;
  bool full = false;
  std::vector<std::string> command;
  bool nan = false;
  bool eager = false;
  std::optional<int64_t> at_step;
};

// For the commands that read a capture.
struct CaptureFlags {
  std::string capture;
  bool json = false;
  std::vector<std::string> libraries;
  ReplayOptions replay;
  Limits limits;
};

struct MinimizeFlags {
  std::string folder;
  double timeout = 600;
  bool compiled = false;
};

int record_command(const RecordFlags& flags);
int replay_command(const CaptureFlags& flags, int repeats);
int compare_command(const CaptureFlags& flags);
int doctor_command(const CaptureFlags& flags, bool self_test);
int minimize_command(const CaptureFlags& flags, const MinimizeFlags& own);
int scan_command(const CaptureFlags& flags, const std::vector<std::string>& command);
int verify_command(const CaptureFlags& flags, bool compiled);
int inspect_command(const CaptureFlags& flags);

// These two are for the Python package and the C++ library, and are not run by hand.
int collect_command(const std::string& folder);
int tensors_command(const CaptureFlags& flags, std::optional<size_t> op);

// The Python that this program was started from.
std::string python_program();

// Loads the libraries and reads the capture. Of several in a folder or an archive, it takes that of
// the process whose failure caused the others.
Capture open_capture(const CaptureFlags& flags);

}  // namespace torchrepro::cli
