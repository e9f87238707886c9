#include "diagnosis/comparison.h"

#include <fmt/format.h>

#include <set>

#include "device/device.h"
#include "formats/facts.h"

namespace torchrepro {
namespace {

bool failed(const Diagnosis& mode) { return mode.replay.failure() != nullptr; }

// It got to the end, even if a value that was not saved keeps it from being a sure pass.
bool ran_clean(const Diagnosis& mode) {
  const auto* open = std::get_if<Inconclusive>(&mode.replay.outcome);
  return !failed(mode) && (open == nullptr || open->reached_end);
}

size_t count_accelerators(const Capture& capture) {
  std::set<int> indices;
  for (const auto& storage : capture.storages) {
    if (!storage.device.is_cpu()) indices.insert(storage.device.index);
  }
  return indices.size();
}

}  // namespace

Modes replay_in_every_mode(const Capture& capture, ReplayOptions options) {
  options.quiet = true;
  const auto in = [&](Mode mode) {
    options.mode = mode;
    return diagnose(capture, options);
  };
  Modes modes{in(Mode::kCpu), in(Mode::kGpu), in(Mode::kBlocking), {}};
  options.no_cudnn = true;
  modes.without_cudnn =
      in(failed(modes.gpu) && !failed(modes.blocking) ? Mode::kGpu : Mode::kBlocking);
  return modes;
}

Verdict judge_modes(const Capture& capture, const Modes& modes) {
  if (failed(modes.cpu)) {
    return {"program",
            "It fails on the CPU too, so the cause is in the program or its data, not in CUDA.",
            "`torchrepro replay` explains the failure."};
  }
  for (const auto& finding : examine(capture.facts)) {
    if (finding.fault) return {"environment", finding.text, finding.next};
  }
  if (failed(modes.gpu) || failed(modes.blocking)) {
    if (!ran_clean(modes.cpu)) {
      return {
          "device",
          "It fails on the GPU. The CPU replay did not finish, so the program is not ruled out.",
          "`torchrepro minimize --mode blocking` gives a case that is small enough to try on "
          "both."};
    }
    if (ran_clean(modes.without_cudnn) && !failed(modes.blocking)) {
      return {"async",
              "It fails on the GPU only when nothing waits between ops, and only with cuDNN.",
              "Set CUDA_LAUNCH_BLOCKING=1 or turn cuDNN off to go on, and report `torchrepro "
              "minimize --mode gpu` to PyTorch."};
    }
    if (ran_clean(modes.without_cudnn)) {
      return {"cudnn",
              "It fails on the GPU with cuDNN, and not without it: a fault in cuDNN or in how it "
              "is called.",
              "Set torch.backends.cudnn.enabled = False to go on, and report `torchrepro minimize "
              "--mode blocking` to PyTorch."};
    }
    if (ran_clean(modes.blocking)) {
      return {"async",
              "It fails on the GPU only when nothing waits between ops, which points to a race.",
              "Set CUDA_LAUNCH_BLOCKING=1 to go on, and report `torchrepro minimize --mode gpu` to "
              "PyTorch."};
    }
    return {"device", "It fails on the GPU, with or without cuDNN, and not on the CPU.",
            "`torchrepro minimize --mode blocking` gives a case to report, and `torchrepro doctor` "
            "checks this machine."};
  }
  if (!ran_clean(modes.gpu) || !ran_clean(modes.blocking)) {
    return {"not_reproduced", "It was not seen to fail, but no replay on a GPU ran to its end.",
            "Run `torchrepro compare` on a machine with a GPU, best the one that the job ran on."};
  }
  const bool device_fault =
      !fact(capture, facts::kDeviceError).empty() ||
      is_error_of_kind(fact(capture, facts::kReported), ErrorKind::kDeviceFault);
  if (const size_t count = count_accelerators(capture); count > 1 && device_fault) {
    return {"multi_device",
            fmt::format("The job failed on {} devices, and the same ops run clean on one. The "
                        "cause is likely the split, or one of those devices.",
                        count),
            "Train on one device, or try others. Then check peer-to-peer access, and each GPU with "
            "`torchrepro doctor`."};
  }
  return {"not_reproduced", "It does not fail in any mode.",
          device_fault
              ? "Try `torchrepro replay --mode gpu --repeat 20`, or record again with --full."
              : "The job's own traceback is the best guide."};
}

}  // namespace torchrepro
