#pragma once

#include <array>

#include "replayer/analysis/diagnosis.h"

// For `compare`: replays a capture in every mode, and decides where the fault lies. Each verdict is
// a row with the evidence that it needs. The rules of replayer/analysis/replay.h hold for the
// caller.
namespace torchrepro {

// What came of giving the ops of the job's compiled code to this machine's torch.compile.
struct CompiledTrial {
  enum class Result : uint8_t {
    kFailsAsInJob,  // And the same ops pass when they are not compiled.
    kPasses,
    kCannotTell,
  };

  Result result = Result::kCannotTell;
  std::string detail;  // The error, or why it cannot tell.
};

struct Modes {
  Diagnosis cpu;
  Diagnosis gpu;
  Diagnosis blocking;
  Diagnosis without_cudnn;                 // Blocking too, unless only the gpu mode fails.
  std::optional<Divergence> wrong_kernel;  // Seen on this machine's device.
  std::optional<CompiledTrial> compiled;   // See minimizer/compile_trial.h.

  [[nodiscard]] std::array<std::pair<const char*, const Diagnosis*>, 4> by_name() const {
    return {{{"cpu", &cpu}, {"gpu", &gpu}, {"blocking", &blocking}, {"no_cudnn", &without_cudnn}}};
  }
};

// Several of these go by one name in the output: see replayer/report/verdict_text.cpp.
enum class Verdict : uint8_t {
  kOutOfMemory,
  kOnlyWhenCompiled,
  kWrongKernel,
  kValueNotRepeated,  // The job's value is not the CPU's, and no device has given it again.
  kTorchFaultOnCpu,
  kProgramUnlessKernel,  // The bad value could not be computed again.
  kProgramByRounding,
  kFailsOnCpu,
  kSetUp,
  kRefusedOnDevice,
  kCpuDidNotFinish,
  kAsyncWithCudnn,
  kCudnn,
  kAsync,
  kOnlyOnDevice,
  kCompiledNotRepeated,
  kNoGpuReplay,
  kSeveralDevices,
  kFaultNotRepeated,
  kNoFailure,
};

Modes replay_in_every_mode(const Capture& capture, ReplayOptions options);

Verdict choose_verdict(const Capture& capture, const Modes& modes);

// Whether the failure is a crash, an internal assertion or a device's fault that no bad value
// explains. Any other is the op's right answer to what the program gave it.
bool is_fault_of_torch(const Failed& failure);

size_t count_accelerators(const Capture& capture);

}  // namespace torchrepro
