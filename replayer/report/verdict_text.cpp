#include "replayer/report/verdict_text.h"

#include "base/assertion.h"
#include "base/text.h"
#include "formats/facts.h"
#include "replayer/analysis/capture_contents.h"
#include "replayer/report/advice_text.h"
#include "replayer/report/origin_text.h"
#include "replayer/report/report_parts.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {

VerdictText describe_verdict(const Capture& capture, const Modes& modes, Verdict verdict) {
  using enum Verdict;
  const JobEnd& job = modes.cpu.job;
  constexpr const char* kOnGpu =
      "Run `torchrepro compare` on a machine with a GPU, ideally the one that the job ran on.";
  const bool lacks_gpu = modes.gpu.replay.lacks_gpu();
  const std::string save_more =
      count_saved(capture).unsaved > 0 && !capture.facts.contains(facts::kSavesAll)
          ? " `torchrepro record --full` saves the values that this capture lacks."
          : "";
  switch (verdict) {
    case kOutOfMemory:
      return {"memory",
              fmt::format("The job ran out of memory on {}.",
                          describe_value({job.out_of_memory->device})),
              describe_advice(capture, modes.cpu), /*rests_on_job_end=*/true};
    case kInOwnKernel: {
      const Failed& failure = *modes.recorded->replay.failure();
      return {"program",
              fmt::format(
                  "The recording shows that the failure lies in the job's own kernel or graph: {}.",
                  printable(report_failure(capture, *modes.recorded, failure).summary)),
              "`torchrepro replay` explains the failure."};
    }
    case kOnlyWhenCompiled:
      return {"compiler",
              "The ops of the compiled code pass, and the same ops on the same inputs fail as the "
              "job did under torch.compile.",
              "Put @torch.compiler.disable on that code to continue. `torchrepro minimize` gives a "
              "script to report to PyTorch."};
    case kCompiledNotRepeated:
      return {"not_reproduced",
              "The job may have failed in compiled code, and none of that code's ops was seen to "
              "fail, with or without torch.compile.",
              "`torchrepro record --eager` turns torch.compile off." + save_more};
    case kWrongKernel:
      return {"device",
              "A kernel returns a wrong value, and the failure follows from that: " +
                  describe_divergence(report_divergence(capture, *modes.wrong_kernel)),
              "Try another GPU or another version of torch, and run that op on the CPU meanwhile. "
              "`torchrepro doctor` checks this machine."};
    case kValueNotRepeated:
      return {"not_reproduced",
              describe_divergence(report_divergence(capture, *modes.cpu.recomputation.divergence)) +
                  (lacks_gpu ? " There is no GPU here to tell which."
                             : " This machine's GPU did not return it again."),
              lacks_gpu ? kOnGpu
                        : "Look for an extension that writes to that tensor. If there is none, run "
                          "`torchrepro compare` a few times on the job's own GPU."};
    case kTorchBugOnCpu:
      return {"program",
              "It fails on the CPU too, so CUDA is not the cause. The op crashes or trips an "
              "internal check, which may be a bug in the op itself.",
              "`torchrepro minimize` gives a case to report."};
    case kProgramUnlessKernel:
      return {"program",
              "The CPU rejects the bad value too. The device computed that value, and it could not "
              "be computed again here, so a wrong kernel is not ruled out.",
              "`torchrepro replay` explains the failure." + save_more};
    case kProgramByRounding:
      return {"program",
              "The program computes a value so near its bound that rounding decides: the CPU's "
              "value is valid, and the device's was not.",
              "Clamp the value before the op that `torchrepro replay` names."};
    case kFailsOnCpu:
      return {"program",
              "It fails on the CPU too, so the cause is in the program or its data, not in CUDA.",
              "`torchrepro replay` explains the failure."};
    case kSetUp: return {"environment", job.set_up_problem->text, job.set_up_problem->next};
    case kArgumentErrorOnDevice: {
      const auto advice = describe_advice(capture, modes.cpu);
      return {"program",
              "The call rejected its arguments, and the device had no error. Only a device shows "
              "this mistake.",
              advice.empty() ? "The job's own error says what was rejected." : advice,
              /*rests_on_job_end=*/true};
    }
    case kCpuDidNotFinish:
      return {
          "device",
          "It fails on the GPU. The CPU replay did not finish, so the program is not ruled out.",
          "`torchrepro minimize --mode blocking` gives a case that is small enough to try on "
          "both."};
    case kAsyncWithCudnn:
      return {"async",
              "It fails on the GPU only when nothing waits between ops, and only with cuDNN.",
              "Set CUDA_LAUNCH_BLOCKING=1 or turn cuDNN off to continue, and report `torchrepro "
              "minimize --mode gpu` to PyTorch."};
    case kCudnn:
      return {"cudnn",
              "It fails on the GPU with cuDNN, and not without it: a bug in cuDNN or in how it is "
              "called.",
              "Set torch.backends.cudnn.enabled = False to continue, and report `torchrepro "
              "minimize --mode blocking` to PyTorch."};
    case kAsync:
      return {"async",
              "It fails on the GPU only when nothing waits between ops, which points to a race.",
              "Set CUDA_LAUNCH_BLOCKING=1 to continue, and report `torchrepro minimize --mode gpu` "
              "to PyTorch."};
    case kOnlyOnDevice:
      return {"device", "It fails on the GPU, with or without cuDNN, and not on the CPU.",
              "`torchrepro minimize --mode blocking` gives a case to report, and `torchrepro "
              "doctor` checks this machine."};
    case kNoGpuReplay:
      return {"not_reproduced", "It was not seen to fail, but no replay on a GPU ran to its end.",
              lacks_gpu ? kOnGpu : "The table above says what stopped each replay."};
    case kSeveralDevices:
      return {"multi_device",
              fmt::format("The job failed on {} devices, and the same ops run clean on one. The "
                          "cause is likely the split, or one of those devices.",
                          count_accelerators(capture)),
              "Train on one device, or try others. Then check peer-to-peer access, and each GPU "
              "with `torchrepro doctor`."};
    case kDeviceFaultNotRepeated:
      return {"not_reproduced", "It does not fail in any mode.",
              modes.cpu.advice == Advice::kRunSanitizer
                  ? describe_advice(capture, modes.cpu)
                  : "Try `torchrepro replay --mode gpu --repeat 20`." + save_more};
    case kNoFailure:
      return {"not_reproduced", "It does not fail in any mode.",
              "The job's own traceback is the best guide."};
  }
  fail_assertion("every verdict has a text");
}

}  // namespace torchrepro
