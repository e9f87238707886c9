#include "replayer/analysis/verdict.h"

#include "formats/process_end.h"
#include "replayer/report/verdict_text.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

// Returns the verdict's name. `letters` has one letter for each mode: Failed, Passed or
// Unavailable.
std::string verdict(std::string_view letters, Capture capture = {}) {
  classify_stored_end(capture);
  const auto mode = [&](size_t i) {
    const Outcome outcome = letters[i] == 'F'   ? Outcome(Failed{})
                            : letters[i] == 'P' ? Outcome(Passed{})
                                                : Inconclusive{Inconclusive::Reason::kNoGpu};
    return diagnosis_of(capture, Mode::kCpu, {outcome});
  };
  const Modes modes{mode(0), mode(1), mode(2), mode(3)};
  return describe_verdict(capture, modes, choose_verdict(capture, modes)).name;
}

Capture raised_on_cuda(const std::string& error) {
  Capture capture = testing::small_capture();
  capture.storages[0].device = {"cuda", 0};
  capture.facts = {{"reported", "RuntimeError: " + error}, {"traceback", error}};
  capture.ops[0].ending = Ending::kRaised;
  capture.ops[0].error = error;
  return capture;
}

TEST_CASE("the verdict follows the modes") {
  CHECK(verdict("FUUU") == "program");
  CHECK(verdict("PFFF") == "device");
  CHECK(verdict("PFFP") == "cudnn");
  CHECK(verdict("PFPF") == "async");
  CHECK(verdict("PPPP") == "not_reproduced");
  Capture split{{{"reported", "cuDNN error: CUDNN_STATUS_MAPPING_ERROR"}},
                {},
                {{{"cuda", 0}}, {{"cuda", 3}}}};
  CHECK(verdict("PPPP", split) == "multi_device");
  CHECK(verdict("PUUU", split) == "not_reproduced");
  split.facts["cudnn_folders"] = "/a:/b";
  CHECK(verdict("PPPP", split) == "environment");
  CHECK(verdict("FPPP", split) == "program");
}

TEST_CASE("an argument error is blamed on the program, and an op's internal error on the device") {
  const Capture rejected = raised_on_cuda("\"addmm_cuda\" not implemented for 'Long'");
  CHECK(verdict("PFFF", rejected) == "program");
  CHECK(verdict("PUUU", rejected) == "program");
  CHECK(verdict("PPPP", rejected) == "not_reproduced");
  CHECK(verdict("PFFF", raised_on_cuda("n > 0 INTERNAL ASSERT FAILED at \"Sort.cu\":7")) ==
        "device");
  CHECK(verdict("PFFF", raised_on_cuda("CUDA error: invalid configuration argument")) == "device");
}

TEST_CASE("a library's status is `memory` only on a GPU that is full") {
  Capture capture = raised_on_cuda("CUDA error: CUBLAS_STATUS_ALLOC_FAILED");
  capture.facts["gpu_free_bytes"] = "9000000";
  CHECK(verdict("PPPP", capture) == "memory");
  capture.facts["gpu_free_bytes"] = "9000000000";
  CHECK(verdict("PPPP", capture) == "not_reproduced");
}

}  // namespace
}  // namespace torchrepro
