#include "formats/process_end.h"

#include <csignal>

#include "base/signals.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

using Kind = ProcessEnd::Kind;

ProcessEnd end_of(decltype(Capture::facts) facts) {
  Capture capture{std::move(facts)};
  classify_stored_end(capture);
  return capture.end;
}

Kind kind_of(std::string_view reported) {
  return end_of({{"reported", std::string(reported)}}).kind;
}

TEST_CASE("an old capture's text gives the kind of its end") {
  CHECK(kind_of("KeyError: 'loss'") == Kind::kException);
  CHECK(kind_of("exit code 3") == Kind::kExit);
  CHECK(kind_of("SIGTERM") == Kind::kStopped);
  CHECK(kind_of(kEndedAbruptly) == Kind::kVanished);
  CHECK(kind_of("RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED") == Kind::kDeviceFault);
  CHECK(kind_of("torch.OutOfMemoryError: CUDA out of memory.") == Kind::kOutOfMemory);
  CHECK(kind_of("RuntimeError: CUDA error: out of memory") == Kind::kOutOfMemory);
  CHECK(kind_of("ProcessRaisedException: ... CUDA error: launch failure") == Kind::kChildFailed);
  CHECK(end_of({{"reported", "SIGSEGV"}}).signal == SIGSEGV);
}

TEST_CASE("a signal has its usual name, or else its number") {
  CHECK(signal_name(SIGKILL) == "SIGKILL");
  CHECK(signal_name(SIGIOT) == "SIGABRT");
  CHECK(signal_name(SIGSYS) == "SIGSYS");
  CHECK(signal_name(40) == "signal 40");
}

TEST_CASE("a text that only resembles a known one is an ordinary exception") {
  CHECK(kind_of("ValueError: this batch size would run out of memory") == Kind::kException);
  CHECK(kind_of("FloatingPointError: overflow in numpy") == Kind::kException);
  CHECK(kind_of("BrokenPipeError: Broken pipe") == Kind::kException);
  CHECK(end_of({{"reported", "FloatingPointError"}, {"watches_nan", "1"}}).kind ==
        Kind::kNonFinite);
}

TEST_CASE("a rank has lost a peer only if the error comes from a library of torch.distributed") {
  const auto on_rank = [](const std::string& reported) {
    return end_of({{"reported", reported}, {"rank", "1"}}).kind;
  };
  const std::string gloo = "RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc] ";
  CHECK(on_rank(gloo + "Read error [127.0.0.1]:4: Connection reset by peer") == Kind::kLostPeer);
  CHECK(on_rank(gloo + "Timed out waiting 4000ms for recv operation") == Kind::kPeerTimeout);
  CHECK(on_rank("torch.distributed.DistNetworkError: Broken pipe") == Kind::kLostPeer);
  CHECK(on_rank("ConnectionResetError: [Errno 104] Connection reset by peer") == Kind::kException);
  CHECK(on_rank("BrokenPipeError: [Errno 32] Broken pipe") == Kind::kException);
  CHECK(on_rank("TimeoutError: Timed out waiting for the download") == Kind::kException);
}

TEST_CASE("an error of a DataLoader is the rank's own, whatever its words") {
  for (const char* reported : {"BrokenProcessPool", "ffmpeg died with <Signals.SIGTERM: 15>"}) {
    CHECK(end_of({{"reported", reported}, {"rank", "1"}, {"load_error", "E"}}).kind ==
          Kind::kException);
  }
}

TEST_CASE("a dead device decides the kind, whatever the job raised") {
  const auto dead = end_of({{"reported", "KeyError"}, {"traceback", "t"}, {"device_error", "e"}});
  CHECK((dead.kind == Kind::kDeviceFault && !dead.devices_healthy));
  CHECK(end_of({{"reported", "KeyError"}, {"traceback", "t"}}).devices_healthy);
  CHECK_FALSE(end_of({{"reported", "SIGABRT"}}).devices_healthy);
}

TEST_CASE("a stored end is read as it was stored, and not from the text") {
  Capture capture = testing::small_capture();
  capture.end = {Kind::kOutOfMemory, ErrorKind::kOutOfMemory, 0, true};
  capture.ops[0].error_kind = ErrorKind::kMisplacedTensor;
  capture.live = {{{"cuda", 1}, 4096, 2, 0, 0}};
  const Capture read = testing::from_bytes(testing::to_bytes(capture));
  CHECK((read.end.kind == Kind::kOutOfMemory && read.end.devices_healthy));
  CHECK(read.ops[0].error_kind == ErrorKind::kMisplacedTensor);
  CHECK((read.live.at(0).bytes == 4096 && read.live[0].operator_id == 0U));
}

}  // namespace
}  // namespace torchrepro
