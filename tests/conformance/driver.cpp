// Replays the captures that job.py leaves, and prints one JSON line for each.
#include <filesystem>
#include <iostream>

#include "base/sandbox/child_result.h"
#include "formats/file/reader.h"
#include "replayer/analysis/replay.h"
#include "replayer/engine/enter_mode.h"
#include "replayer/engine/interpreter.h"

namespace torchrepro {
namespace {

using nlohmann::json;

// Returns, for each `expect` op, its sample and how the replayed value compares with the job's
// value.
json compare_results(const Capture& capture) {
  replayer::enter_mode(capture, {});
  replayer::Observer no_observer;
  replayer::Interpreter interpreter(capture, {.recompute = true}, Depth::kKnown, c10::kCPU,
                                    no_observer);
  json verdicts = json::array();
  for (size_t index = 0; index < capture.ops.size(); ++index) {
    const Op& op = capture.ops[index];
    auto& memory = interpreter.memory();
    if (operator_of(capture, op).name != "conformance::expect") {
      interpreter.load(index);
    } else {
      const View& actual = *op.arguments[0].as<View>();
      // The certainty is read before the op's snapshots are loaded, since those may hold the
      // expected value.
      const bool computed = memory.certainty(actual) == Certainty::kExact;
      interpreter.load(index);
      const char* verdict = memory.certainty(actual) != Certainty::kExact ? "unknown"
                            : memory.read(actual) != memory.read(*op.arguments[1].as<View>())
                                ? "differs"
                            : computed ? "identical"
                                       : "saved";
      verdicts.push_back({*op.arguments[2].as<int64_t>(), verdict});
    }
    interpreter.execute(index);
    interpreter.release(index);
  }
  return verdicts;
}

json examine(const std::filesystem::path& path) {
  const Capture capture = read_capture(path);
  if (path.filename().string().starts_with("error")) {
    const Replay result = replay(capture, {.recompute = true, .quiet = true});
    return result.failure() != nullptr ? json(result.failure()->message) : json();
  }
  const auto ended = sandbox::run_in_child(
      [&](int result_file) { sandbox::send_result(result_file, compare_results(capture)); }, 600,
      /*quiet=*/true);
  const auto* result_file = std::get_if<Descriptor>(&ended);
  return result_file != nullptr ? sandbox::receive_result(*result_file) : json::array();
}

}  // namespace
}  // namespace torchrepro

int main(int argc, char** argv) try {
  for (const std::filesystem::path path : std::span(argv, argc).subspan(1)) {
    const auto name = path.stem().string();
    std::cout << nlohmann::json::array(
                     {name.substr(0, name.rfind("-step")), torchrepro::examine(path)})
              << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
