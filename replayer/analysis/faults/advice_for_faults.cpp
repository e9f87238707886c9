#include "formats/kernel_launch.h"
#include "replayer/analysis/advice_rows.h"
#include "replayer/analysis/faults/locate.h"
#include "replayer/engine/triton_helper.h"

namespace torchrepro::analysis {
namespace {

struct FaultFacts : KernelFault {
  bool is_stock = false;  // The kernel is PyTorch's own.
  bool is_huge = false;
  bool needs_trust = false;
  bool has_script = false;
};

constexpr AdviceRow<FaultFacts> kFaultRows[] = {
    {Advice::kKeepGraphMemory,
     [](const FaultFacts& f) { return f.evidence == KernelFault::Evidence::kFreedMemory; }},
    {Advice::kSplitLaunch,
     [](const FaultFacts& f) { return f.evidence == KernelFault::Evidence::kRefusedLaunch; }},
    {Advice::kWidenOffset,
     [](const FaultFacts& f) { return f.access && !f.access->overflow.empty(); }},
    {Advice::kCheckKernelInput, [](const FaultFacts& f) { return f.access && f.suspect; }},
    {Advice::kNone,
     [](const FaultFacts& f) { return f.access && f.access->kind == StrayAccess::Kind::kAssert; }},
    {Advice::kCheckKernelBounds, [](const FaultFacts& f) { return f.access.has_value(); }},
    {Advice::kTrustKernelSource, [](const FaultFacts& f) { return f.needs_trust; }},
    {Advice::kSplitHugeTensor, [](const FaultFacts& f) { return f.is_huge; }},
    {Advice::kMinimizeOnGpu, [](const FaultFacts& f) { return f.is_stock; }},
    {Advice::kSanitizeScript, [](const FaultFacts& f) { return f.has_script; }},
};

}  // namespace

Advice advice_for_fault(const Capture& capture, const Failed& failure) {
  const Op& op = capture.ops[*failure.op];
  const KernelFault& fault = *failure.fault;
  const bool was_interpreted = fault.programs_checked > 0 || !fault.not_checked.empty();
  return first_that_applies(kFaultRows,
                            FaultFacts{fault, operator_of(capture, op).effect != Effect::kExternal,
                                       !find_huge_tensors(capture, op).empty(),
                                       is_repeatable_triton_launch(capture, op) &&
                                           !is_triton_source_trusted() && !was_interpreted,
                                       has_kernel_script(capture, failure)});
}

}  // namespace torchrepro::analysis
