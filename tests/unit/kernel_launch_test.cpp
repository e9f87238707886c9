#include "formats/kernel_launch.h"

#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

Capture capture_of(const KernelLaunch& launch) {
  Capture capture;
  capture.operators = {kernel_launch_operator()};
  capture.ops = {{.arguments = arguments_of(launch)}};
  return capture;
}

TEST_CASE("a launch keeps its kind, whatever the job has called its kernel") {
  const Capture capture =
      capture_of({LaunchKind::kTritonKernel, "torch.compile's code", {{int64_t{3}}}, {{true}}});
  const KernelLaunch launch = launch_of(capture, capture.ops[0]).value();
  CHECK(launch.kind == LaunchKind::kTritonKernel);
  CHECK(launch.description == "torch.compile's code");
  CHECK(launch.inputs == Value::List{{int64_t{3}}});
  CHECK(launch.written == Value::List{{true}});
}

TEST_CASE("a launch that was stored without its kind gets the kind from its description") {
  const std::pair<const char*, LaunchKind> stored[] = {
      {"the Triton kernel softmax", LaunchKind::kTritonKernel},
      {"a CUDA graph (its capture was not recorded)", LaunchKind::kCudaGraph},
      {"an output of a CUDA graph", LaunchKind::kCudaGraph},
      {"cond of torch.compile's code", LaunchKind::kInductorGraph}};
  for (const auto& [description, kind] : stored) {
    Capture capture = capture_of({.description = description});
    capture.operators[0].parameters.resize(3);
    capture.ops[0].arguments.resize(3);
    CHECK(launch_of(capture, capture.ops[0]).value().kind == kind);
  }
}

TEST_CASE("an ordinary op is not a launch") {
  Capture capture = capture_of({});
  capture.operators[0].name = "custom::compiled";
  CHECK_FALSE(launch_of(capture, capture.ops[0]).has_value());
}

}  // namespace
}  // namespace torchrepro
