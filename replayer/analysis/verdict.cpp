#include "replayer/analysis/verdict.h"

#include <set>

#include "base/assertion.h"

namespace torchrepro {
namespace {

using enum Verdict;

bool failed(const Diagnosis& mode) { return mode.replay.failure() != nullptr; }

// It got to the end, even if a value that was not saved keeps it from being a sure pass.
bool ran_clean(const Diagnosis& mode) {
  return mode.replay.passed() ||
         (mode.replay.doubt() != nullptr && mode.replay.doubt()->reached_end);
}

struct VerdictEvidence : Modes {
  const Capture& capture;

  [[nodiscard]] bool fails_on_device() const { return failed(gpu) || failed(blocking); }
  [[nodiscard]] bool had_device_fault() const {
    return capture.end.kind == ProcessEnd::Kind::kDeviceFault;
  }
};

// A replay cannot show every tensor on a wrong device: it uses one GPU, and the call need not be an
// op. Any other refusal must not have been contradicted by a replay.
bool was_refused(const VerdictEvidence& e) {
  if (!e.cpu.job.refused || uses_only_cpu(e.capture)) return false;
  return e.capture.end.error != ErrorKind::kOther || !e.blocking.replay.passed();
}

struct VerdictRow {
  Verdict verdict;
  bool (*applies)(const VerdictEvidence&);
};

// The first that applies.
constexpr VerdictRow kVerdicts[] = {
    {kOutOfMemory, [](const VerdictEvidence& e) { return e.cpu.job.out_of_memory.has_value(); }},
    {kOnlyWhenCompiled,
     [](const VerdictEvidence& e) {
       return e.compiled && e.compiled->result == CompiledTrial::Result::kFailsAsInJob;
     }},
    {kWrongKernel, [](const VerdictEvidence& e) { return e.wrong_kernel.has_value(); }},
    {kValueNotRepeated,
     [](const VerdictEvidence& e) { return e.cpu.recomputation.divergence.has_value(); }},
    {kTorchFaultOnCpu,
     [](const VerdictEvidence& e) {
       return failed(e.cpu) && is_fault_of_torch(*e.cpu.replay.failure());
     }},
    {kProgramUnlessKernel,
     [](const VerdictEvidence& e) {
       return e.cpu.recomputation.result == Recomputation::Result::kUnknown;
     }},
    {kProgramByRounding,
     [](const VerdictEvidence& e) {
       return e.cpu.recomputation.result == Recomputation::Result::kWithinRounding;
     }},
    {kFailsOnCpu, [](const VerdictEvidence& e) { return failed(e.cpu); }},
    {kSetUp, [](const VerdictEvidence& e) { return e.cpu.job.set_up_problem.has_value(); }},
    {kRefusedOnDevice, was_refused},
    {kCpuDidNotFinish,
     [](const VerdictEvidence& e) { return e.fails_on_device() && !ran_clean(e.cpu); }},
    {kAsyncWithCudnn,
     [](const VerdictEvidence& e) {
       return failed(e.gpu) && !failed(e.blocking) && ran_clean(e.without_cudnn);
     }},
    {kCudnn,
     [](const VerdictEvidence& e) { return failed(e.blocking) && ran_clean(e.without_cudnn); }},
    {kAsync, [](const VerdictEvidence& e) { return failed(e.gpu) && ran_clean(e.blocking); }},
    {kOnlyOnDevice, [](const VerdictEvidence& e) { return e.fails_on_device(); }},
    {kCompiledNotRepeated, [](const VerdictEvidence& e) { return e.compiled.has_value(); }},
    {kNoGpuReplay,
     [](const VerdictEvidence& e) { return !ran_clean(e.gpu) || !ran_clean(e.blocking); }},
    {kSeveralDevices,
     [](const VerdictEvidence& e) {
       return e.had_device_fault() && count_accelerators(e.capture) > 1;
     }},
    {kFaultNotRepeated, [](const VerdictEvidence& e) { return e.had_device_fault(); }},
};

// The replay whose bad value may have come from a wrong kernel, if there is one.
const Diagnosis* with_doubtful_value(const Modes& modes) {
  using enum Recomputation::Result;
  const Diagnosis& mode = failed(modes.cpu) ? modes.cpu : modes.blocking;
  if (!failed(mode) || !mode.replay.failure()->bad_element) return nullptr;
  const bool only_on_device = !failed(modes.cpu);
  const auto result = mode.recomputation.result;
  const bool doubtful = result == kDiverged || result == kUnknown || mode.origin.unrecorded_write;
  return only_on_device || doubtful ? &mode : nullptr;
}

}  // namespace

Modes replay_in_every_mode(const Capture& capture, ReplayOptions options) {
  options.quiet = true;
  const auto in = [&](Mode mode) { return diagnose(capture, options.in_mode(mode)); };
  Modes modes{in(Mode::kCpu), in(Mode::kGpu), in(Mode::kBlocking)};
  if (const Diagnosis* doubtful = with_doubtful_value(modes);
      doubtful != nullptr && !modes.gpu.replay.lacks_gpu())
    modes.wrong_kernel = find_wrong_kernel(capture, *doubtful->replay.failure(), options);
  options.no_cudnn = true;
  modes.without_cudnn =
      in(failed(modes.gpu) && !failed(modes.blocking) ? Mode::kGpu : Mode::kBlocking);
  return modes;
}

Verdict choose_verdict(const Capture& capture, const Modes& modes) {
  assert_that(modes.cpu.mode == Mode::kCpu, "the first replay was on the CPU");
  const VerdictEvidence evidence{modes, capture};
  for (const auto& row : kVerdicts) {
    if (row.applies(evidence)) return row.verdict;
  }
  return kNoFailure;
}

bool is_fault_of_torch(const Failed& failure) {
  if (failure.bad_element || failure.non_finite) return false;
  return failure.may_crash || failure.error_kind == ErrorKind::kDeviceFault ||
         failure.error_kind == ErrorKind::kInternalAssert;
}

size_t count_accelerators(const Capture& capture) {
  std::set<int> indices;
  for (const auto& storage : capture.storages) {
    if (!storage.device.is_cpu()) indices.insert(storage.device.index);
  }
  return indices.size();
}

}  // namespace torchrepro
