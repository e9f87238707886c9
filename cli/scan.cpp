#include "base/sandbox/child_result.h"
#include "cli/capture_flags.h"
#include "cli/commands.h"
#include "cli/scanned_job.h"
#include "pytorch/ops/checks.h"
#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/engine/enter_mode.h"
#include "replayer/report/scan_output.h"
#include "replayer/scanner/plan.h"

namespace torchrepro::cli {
namespace {

using End = ScanResult::End;

constexpr const char* kScanNotes = R"(The command that started the job goes after --:
  torchrepro scan torchrepro-out -- python train.py

The job runs until it has the DataLoader that fed the failure. All of that loader's data is then
checked, without the model, and the job is killed. The job cannot change your files: what it writes
goes to a temporary folder, which is removed. Ctrl-C keeps what has been found.

Exits with 1 if it finds any, 0 if none, and 125 if it cannot tell.)";

struct ScanFlags : CaptureFlags {
  std::vector<std::string> command;
};

// Whether a batch can be checked for the defect without the model's weights. The bound that values
// are checked against is usually the model's, but may depend on the batch.
enum class Checkable : uint8_t { kNo, kYes, kWithBoundFromBatch };

Checkable is_checkable_without_model(const Capture& capture, const BatchDefect& defect,
                                     const ReplayOptions& options) {
  if (!defect.needs_plan()) return Checkable::kYes;
  const Capture trace =
      read_sample_request(read_whole(write_sample_request(capture, defect).get())).trace;
  const auto result = sandbox::result_of_child<Checkable>(options.timeout, [&] {
    replayer::enter_mode(trace, options);
    const auto plan = scanner::make_plan(trace, defect);
    if (!plan) return Checkable::kNo;
    return plan->limit ? Checkable::kWithBoundFromBatch : Checkable::kYes;
  });
  return result.value_or(Checkable::kNo);
}

ScanResult scan_for_defect(const Capture& capture, const Diagnosis& diagnosis,
                           const ScanFlags& flags) {
  const Scope scope = scope_of(diagnosis);
  if (scope == Scope::kNotOfSamples || !diagnosis.defect) return {End::kNotOfSamples};
  const BatchDefect& defect = *diagnosis.defect;
  const Checkable checkable = is_checkable_without_model(capture, defect, flags.replay);
  if (checkable == Checkable::kNo) return {End::kNeedsModel};
  ScanResult result = scan_job(flags.command, capture, diagnosis);
  if (defect.kind == BatchDefect::Kind::kBadValue && checkable == Checkable::kYes)
    result.limit = ops::checked_operands(capture, capture.ops[defect.op]).at(defect.tensor).limit;
  // If every sample fails and the capture blames none, the cause is not in single samples.
  if (scope == Scope::kUnknown && result.scanned > 1 &&
      std::ssize(result.all.found) >= result.scanned)
    return {.end = End::kAllFail, .scanned = result.scanned};
  return result;
}

int run_scan(const ScanFlags& flags) {
  const Capture capture = open_capture(flags);
  const Diagnosis diagnosis = diagnose_quickly(capture);
  const ScanResult result = scan_for_defect(capture, diagnosis, flags);
  const BatchDefect* defect = diagnosis.defect ? &*diagnosis.defect : nullptr;
  if (flags.json) {
    print_json(scan_json(capture, defect, result));
  } else {
    std::fputs(describe_scan(capture, defect, result).c_str(), stdout);
  }
  if (!result.all.found.empty()) return kFailure;
  return result.is_clean() ? kDone : kCannotTell;
}

}  // namespace

Command define_scan(CLI::App& parser) {
  const auto flags = std::make_shared<ScanFlags>();
  parser.description("List every sample that has the defect that a capture shows")
      ->footer(kScanNotes);
  add_capture_flags(parser, *flags);
  return {[flags] { return run_scan(*flags); }, &flags->command};
}

}  // namespace torchrepro::cli
