#include "cli/commands.h"
#include "formats/reader.h"

namespace torchrepro::cli {

Capture open_capture(const CaptureFlags& flags) {
  auto capture = read_capture(flags.capture);
  load_libraries(flags.libraries);
  return capture;
}

}  // namespace torchrepro::cli
