#pragma once

#include <array>

#include "replayer/analysis/diagnosis.h"

// Implements `compare`, which replays a capture in every mode and decides what is to blame: the
// program, the set-up or PyTorch. Each verdict is a table row that states the evidence it needs.
// The caller must follow the rules in replayer/analysis/replay.h.
namespace torchrepro {

// Holds the result of running the ops of the job's compiled code through this machine's
// torch.compile.
struct CompiledTrial {
  enum class Result : uint8_t {
    kFailsAsInJob,  // The ops fail as in the job when compiled, and pass when not compiled.
    kPasses,
    kInconclusive,
  };

  Result result = Result::kInconclusive;
  std::string detail;  // The error, or the reason why the trial is inconclusive.
};

// Holds the diagnosis from each mode, which together are the evidence for a verdict.
struct Modes {
  Diagnosis cpu;
  Diagnosis gpu;
  Diagnosis blocking;
  // Uses the gpu mode if that mode fails and the blocking mode does not, and otherwise the blocking
  // mode. It is a copy of that mode's diagnosis if no op can use cuDNN.
  Diagnosis without_cudnn;
  std::optional<Divergence> wrong_kernel;  // Set if this machine's device repeats a wrong value.
  // The caller sets this, if the job may have failed in compiled code.
  std::optional<CompiledTrial> compiled;
  // The failure that the recording shows, if it lies in a kernel or a graph of the job's own.
  std::optional<Diagnosis> recorded;

  [[nodiscard]] std::array<std::pair<const char*, const Diagnosis*>, 4> by_name() const {
    return {{{"cpu", &cpu}, {"gpu", &gpu}, {"blocking", &blocking}, {"no_cudnn", &without_cudnn}}};
  }
};

// Several verdicts share one name in the output. The names and the wording are in replayer/report/.
enum class Verdict : uint8_t {
  kOutOfMemory,
  kInOwnKernel,  // The recording shows a failure in a kernel or a graph that no replay can repeat.
  kOnlyWhenCompiled,
  kWrongKernel,
  kValueNotRepeated,  // The job's value differs from the CPU's, and no device repeated it.
  kTorchBugOnCpu,
  kProgramUnlessKernel,  // The bad value could not be computed again.
  kProgramByRounding,
  kFailsOnCpu,
  kSetUp,
  kArgumentErrorOnDevice,
  kCpuDidNotFinish,
  kAsyncWithCudnn,
  kCudnn,
  kAsync,
  kOnlyOnDevice,
  kCompiledNotRepeated,
  kNoGpuReplay,
  kSeveralDevices,
  kDeviceFaultNotRepeated,
  kNoFailure,
};

Modes replay_in_every_mode(const Capture& capture, ReplayOptions options);

Verdict choose_verdict(const Capture& capture, const Modes& modes);

// Returns true if the failure is a crash, an internal assertion or a device fault that no bad value
// explains. Any other failure is the op's correct response to the arguments that the program gave
// it.
bool is_torch_bug(const Failed& failure);

size_t count_accelerators(const Capture& capture);

}  // namespace torchrepro
