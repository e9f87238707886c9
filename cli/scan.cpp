#include "base/sandbox/child_result.h"
#include "cli/commands.h"
#include "cli/scanned_job.h"
#include "pytorch/ops/checks.h"
#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/engine/enter_mode.h"
#include "replayer/report/scan_text.h"
#include "replayer/scanner/plan.h"

namespace torchrepro::cli {
namespace {

using End = ScanResult::End;

enum class Checkable : uint8_t { kNo, kYes, kWithBoundFromBatch };

Checkable is_checkable_without_model(const Capture& capture, const BatchDefect& fault,
                                     const ReplayOptions& options) {
  if (fault.kind == BatchDefect::Kind::kLoadError) return Checkable::kYes;
  const Capture trace =
      read_sample_request(read_whole(write_sample_request(capture, fault).get())).trace;
  const auto answer = sandbox::ask_child<Checkable>(options.timeout, [&] {
    replayer::enter_mode(trace, options);
    const auto plan = scanner::make_plan(trace, fault);
    if (!plan) return Checkable::kNo;
    return plan->limit ? Checkable::kWithBoundFromBatch : Checkable::kYes;
  });
  return answer.value_or(Checkable::kNo);
}

ScanResult scan(const Capture& capture, const Diagnosis& diagnosis, const CaptureFlags& flags,
                const std::vector<std::string>& command) {
  const Scope scope = scope_of(diagnosis);
  if (scope == Scope::kNotOfSamples || !diagnosis.fault) return {End::kNotOfSamples};
  const BatchDefect& fault = *diagnosis.fault;
  const Checkable checkable = is_checkable_without_model(capture, fault, flags.replay);
  if (checkable == Checkable::kNo) return {End::kNeedsModel};
  ScanResult result = scan_job(command, capture, diagnosis);
  if (fault.kind == BatchDefect::Kind::kBadValue && checkable == Checkable::kYes)
    result.limit = ops::checked_operands(capture, capture.ops[fault.op]).at(fault.tensor).limit;
  if (scope == Scope::kUnknown && result.scanned > 1 &&
      std::ssize(result.all.found) >= result.scanned)
    return {.end = End::kAllFail, .scanned = result.scanned};
  return result;
}

}  // namespace

int scan_command(const CaptureFlags& flags, const std::vector<std::string>& command) {
  const Capture capture = open_capture(flags);
  const Diagnosis diagnosis = diagnose_quickly(capture);
  const ScanResult result = scan(capture, diagnosis, flags, command);
  const BatchDefect* fault = diagnosis.fault ? &*diagnosis.fault : nullptr;
  if (flags.json) {
    print_json(scan_json(capture, fault, result));
  } else {
    std::fputs(describe_scan(capture, fault, result).c_str(), stdout);
  }
  if (!result.all.found.empty()) return kFailure;
  return result.is_clean() ? kDone : kCannotTell;
}

}  // namespace torchrepro::cli
