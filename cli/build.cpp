#include "cli/commands.h"

namespace torchrepro::cli {

// The Python launcher runs `build` itself, since that command must work before this program has
// been compiled. The command is defined here only so that `torchrepro --help` lists it.
Command define_build(CLI::App& parser) {
  parser.description("Compile torchrepro for a torch that it has no build for");
  return {[&parser] {
    std::fputs(parser.help().c_str(), stderr);
    return kBadInput;
  }};
}

}  // namespace torchrepro::cli
