#include "analysis/samples/fault.h"
#include "cli/commands.h"
#include "cli/scanned_job.h"
#include "replayer/enter_mode.h"
#include "report/scan_text.h"
#include "sandbox/answer.h"
#include "scanner/plan.h"

namespace torchrepro::cli {
namespace {

using End = ScanResult::End;

bool needs_model(const Capture& capture, const Fault& fault, const ReplayOptions& options) {
  if (fault.kind == Fault::Kind::kLoadError) return false;
  const Capture trace = read_question(read_whole(write_question(capture, fault).get())).trace;
  const auto has_plan = sandbox::ask_child<bool>(options.timeout, [&] {
    replayer::enter_mode(trace, options);
    return scanner::make_plan(trace, fault).has_value();
  });
  return has_plan != true;
}

ScanResult scan(const Capture& capture, const Diagnosis& diagnosis, const CaptureFlags& flags,
                const std::vector<std::string>& command) {
  const Scope scope = scope_of(diagnosis);
  if (scope == Scope::kNotOfSamples || !diagnosis.fault) return {End::kNotOfSamples};
  if (needs_model(capture, *diagnosis.fault, flags.replay)) return {End::kNeedsModel};
  ScanResult result = scan_job(command, capture, *diagnosis.fault);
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
  const Fault* fault = diagnosis.fault ? &*diagnosis.fault : nullptr;
  if (flags.json) {
    print_json(scan_json(capture, fault, result));
  } else {
    std::fputs(describe_scan(capture, fault, result).c_str(), stdout);
  }
  if (!result.all.found.empty()) return kFailure;
  return result.end == End::kComplete && result.all.unchecked == 0 ? kDone : kCannotTell;
}

}  // namespace torchrepro::cli
