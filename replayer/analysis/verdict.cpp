#include "replayer/analysis/verdict.h"

#include <algorithm>
#include <set>

#include "base/assertion.h"
#include "pytorch/ops/names.h"
#include "pytorch/ops/settings.h"
#include "replayer/analysis/faults/locate.h"

namespace torchrepro {
namespace {

using enum Verdict;

bool failed(const Diagnosis& mode) { return mode.replay.failure() != nullptr; }

// Returns true if the replay reached the end without a failure, even if unsaved values make it
// inconclusive.
bool ran_to_end(const Diagnosis& mode) {
  return mode.replay.passed() ||
         (mode.replay.inconclusive() != nullptr && mode.replay.inconclusive()->reached_end);
}

struct VerdictEvidence : Modes {
  const Capture& capture;

  [[nodiscard]] bool fails_on_device() const { return failed(gpu) || failed(blocking); }
  [[nodiscard]] bool had_device_fault() const {
    return capture.end.kind == ProcessEnd::Kind::kDeviceFault;
  }
};

// Returns true if the job failed on a device with an argument error. A passing replay normally
// disproves that. It does not disprove a tensor on the wrong device, because a replay uses one GPU
// and the failing call need not be an op.
bool had_argument_error(const VerdictEvidence& e) {
  if (!e.cpu.job.is_argument_error || uses_only_cpu(e.capture)) return false;
  return e.capture.end.error != ErrorKind::kOther || !e.blocking.replay.passed();
}

struct VerdictRow {
  Verdict verdict;
  bool (*applies)(const VerdictEvidence&);
};

// The first row that applies gives the verdict.
constexpr VerdictRow kVerdicts[] = {
    {kOutOfMemory, [](const VerdictEvidence& e) { return e.cpu.job.out_of_memory.has_value(); }},
    {kInOwnKernel, [](const VerdictEvidence& e) { return e.recorded.has_value(); }},
    {kOnlyWhenCompiled,
     [](const VerdictEvidence& e) {
       return e.compiled && e.compiled->result == CompiledTrial::Result::kFailsAsInJob;
     }},
    {kWrongKernel, [](const VerdictEvidence& e) { return e.wrong_kernel.has_value(); }},
    {kValueNotRepeated,
     [](const VerdictEvidence& e) { return e.cpu.recomputation.divergence.has_value(); }},
    {kTorchBugOnCpu,
     [](const VerdictEvidence& e) {
       return failed(e.cpu) && is_torch_bug(*e.cpu.replay.failure());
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
    {kArgumentErrorOnDevice, had_argument_error},
    {kCpuDidNotFinish,
     [](const VerdictEvidence& e) { return e.fails_on_device() && !ran_to_end(e.cpu); }},
    {kAsyncWithCudnn,
     [](const VerdictEvidence& e) {
       return failed(e.gpu) && !failed(e.blocking) && ran_to_end(e.without_cudnn);
     }},
    {kCudnn,
     [](const VerdictEvidence& e) { return failed(e.blocking) && ran_to_end(e.without_cudnn); }},
    {kAsync, [](const VerdictEvidence& e) { return failed(e.gpu) && ran_to_end(e.blocking); }},
    {kOnlyOnDevice, [](const VerdictEvidence& e) { return e.fails_on_device(); }},
    {kCompiledNotRepeated, [](const VerdictEvidence& e) { return e.compiled.has_value(); }},
    {kNoGpuReplay,
     [](const VerdictEvidence& e) { return !ran_to_end(e.gpu) || !ran_to_end(e.blocking); }},
    {kSeveralDevices,
     [](const VerdictEvidence& e) {
       return e.had_device_fault() && count_accelerators(e.capture) > 1;
     }},
    {kDeviceFaultNotRepeated, [](const VerdictEvidence& e) { return e.had_device_fault(); }},
};

bool is_in_own_code(const Capture& capture, const Failed& failure) {
  if (!failure.op || failure.bad_element) return false;
  const Operator& op = operator_of(capture, capture.ops[*failure.op]);
  return (failure.fault && failure.fault->evidence == KernelFault::Evidence::kFreedMemory) ||
         (op.effect == Effect::kExternal && !ops::is_collective(op.name));
}

// Returns the diagnosis whose bad value may have come from a wrong kernel, or null.
const Diagnosis* with_suspect_value(const Modes& modes) {
  using enum Recomputation::Result;
  const Diagnosis& mode = failed(modes.cpu) ? modes.cpu : modes.blocking;
  if (!failed(mode) || !mode.replay.failure()->bad_element) return nullptr;
  const bool only_on_device = !failed(modes.cpu);
  const auto result = mode.recomputation.result;
  const bool suspect = result == kDiverged || result == kUnknown || mode.origin.unrecorded_write;
  return only_on_device || suspect ? &mode : nullptr;
}

}  // namespace

Modes replay_in_every_mode(const Capture& capture, ReplayOptions options) {
  options.quiet = true;
  const auto in = [&](Mode mode) { return diagnose(capture, options.in_mode(mode)); };
  Modes modes{in(Mode::kCpu), in(Mode::kGpu), in(Mode::kBlocking)};
  if (recorded_fault(capture) || modes.cpu.replay.is_from_recording) {
    Diagnosis recorded = diagnose(capture, options.in_mode(Mode::kCpu), RecordedFault::kAlways);
    if (failed(recorded) && is_in_own_code(capture, *recorded.replay.failure()))
      modes.recorded = std::move(recorded);
  }
  if (const Diagnosis* suspect = with_suspect_value(modes);
      suspect != nullptr && !modes.gpu.replay.lacks_gpu())
    modes.wrong_kernel = find_wrong_kernel(capture, *suspect->replay.failure(), options);
  const Diagnosis& with_cudnn =
      failed(modes.gpu) && !failed(modes.blocking) ? modes.gpu : modes.blocking;
  const bool cudnn_matters =
      std::ranges::any_of(capture.operators, ops::may_reach_cudnn, &Operator::name);
  options.no_cudnn = true;
  modes.without_cudnn = cudnn_matters ? in(with_cudnn.mode) : with_cudnn;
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

bool is_torch_bug(const Failed& failure) {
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
