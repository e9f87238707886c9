#include "cli/commands.h"

#include <cstdlib>

#include "formats/reader.h"

namespace torchrepro::cli {

std::string python_program() {
  const char* python = std::getenv("TORCHREPRO_PYTHON");
  return python != nullptr ? python : "python3";
}

Capture open_capture(const CaptureFlags& flags) {
  auto capture = read_capture(flags.capture);
  load_libraries(flags.libraries);
  return capture;
}

}  // namespace torchrepro::cli
