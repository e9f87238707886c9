#include "replayer/analysis/completion.h"

#include "base/debug_log.h"
#include "formats/facts.h"
#include "replayer/analysis/diagnosis.h"
#include "replayer/analysis/faults/examine.h"
#include "replayer/analysis/faults/locate.h"
#include "replayer/analysis/faults/search.h"
#include "replayer/analysis/late_snapshots.h"
#include "replayer/analysis/model_findings.h"
#include "replayer/analysis/nan/first_nan.h"
#include "replayer/analysis/replayed_inputs.h"

namespace torchrepro {
namespace {

// A capture keeps the weights of a model up to this size, so that it replays whole.
constexpr int64_t kMostWeightsKept = 32 << 20;

bool has_asserted(const Capture& capture, const Failed& failure) {
  return failure.op && failure.bad_element && !failure.unnoticed &&
         is_device_assert(fact(capture, facts::kDeviceError)) &&
         !device_of(capture, capture.ops[*failure.op]).is_cpu() &&
         !ops::may_go_unnoticed(*operand_of(capture, failure)->check, capture,
                                capture.ops[*failure.op]);
}

bool needs_model(const Capture& capture, const Diagnosis& diagnosis) {
  const Failed* failure = diagnosis.replay.failure();
  if (failure == nullptr) {
    const auto* outcome = diagnosis.replay.inconclusive();
    return capture.end.kind == ProcessEnd::Kind::kDeviceFault && outcome != nullptr &&
           outcome->reason == Inconclusive::Reason::kOperandNotSaved;
  }
  return failure->bad_element && !diagnosis.non_finite_event &&
         !diagnosis.recomputation.divergence &&
         (diagnosis.origin.kind == Origin::Kind::kComputed ||
          diagnosis.recomputation.result == Recomputation::Result::kUnknown);
}

class Completer {
 public:
  Completer(Capture& capture, const FirstFindings& first, JobTensors* device)
      : capture_(capture), first_(first), device_(device) {}

  std::optional<BatchDefect> run() {
    if (device_ != nullptr) capture_.facts[std::string(facts::kDeviceUnreadable)] = "";
    const Capture as_saved = capture_;
    if (auto fault = first_.has_bad_operand ? std::nullopt : recorded_fault(capture_))
      return explain_fault(as_saved, std::move(*fault));
    if (first_.failed_op) read([&] { add_inputs_of(capture_, *first_.failed_op, *device_); });
    keep_small_model(first_.failed_op);
    auto defect = first_.needs_model ? examine_whole_model() : std::nullopt;
    if (first_.has_bad_operand || !capture_.model_findings.empty()) return defect;
    std::optional<Failed> fault;
    read([&] { fault = search_for_fault(capture_, *device_, options_while_recording(capture_)); });
    return fault ? explain_fault(as_saved, std::move(*fault)) : defect;
  }

 private:
  void keep_small_model(std::optional<size_t> failed_op) {
    read([&] {
      const int64_t kept = std::min(kMostWeightsKept, device_->most_bytes_kept());
      if (!fill_missing_snapshots(capture_, /*behind=*/{}, *device_, kept) && failed_op)
        fill_missing_snapshots(capture_, failed_op, *device_, kept);
    });
  }

  void add_whole_model(Capture& whole, std::optional<size_t> behind) {
    read([&] {
      if (!fill_missing_snapshots(whole, behind, *device_, device_->most_bytes_read()))
        throw std::runtime_error("the model exceeds a quarter of the host's memory or free disk");
      fix_dropout_masks(whole, *device_);
    });
    whole.findings = {};
  }

  // The suspect element is followed back in `whole`, a copy of the capture as it was saved. There,
  // no late snapshot of the op's inputs hides how the earlier ops computed them.
  std::optional<BatchDefect> explain_fault(Capture whole, Failed failure) {
    if (failure.fault->evidence == KernelFault::Evidence::kRefusedLaunch) return std::nullopt;
    const size_t op = *failure.op;
    read([&] {
      device_->note_faulting_op(op);
      if (failure.fault->evidence != KernelFault::Evidence::kFreedMemory)
        add_inputs_of(capture_, op, *device_);
    });
    keep_small_model(op);
    const ReplayOptions options = options_while_recording(capture_);
    if (!failure.fault->is_examined) examine_fault(capture_, failure, options);
    Diagnosis diagnosis = diagnose_quickly(whole, options, {failure});
    if (failure.fault->suspect && diagnosis.origin.kind != Origin::Kind::kBatch) {
      add_whole_model(whole, op);
      diagnosis = diagnose_in_mode(whole, options, {failure});
    }
    store_findings(capture_, {.op = op,
                              .origin = diagnosis.origin,
                              .first_nan = diagnosis.first_nan,
                              .fault = failure.fault});
    return diagnosis.defect;
  }

  // Runs work that reads the device, unless there is none or it has proved to be unreadable.
  template <typename Work>
  void read(const Work& work) {
    try {
      if (device_ != nullptr) work();
    } catch (const std::runtime_error& error) {
      debug_log("the dead device cannot be read: {}", error.what());
      capture_.facts[std::string(facts::kDeviceUnreadable)] = error.what();
      device_ = nullptr;
    }
  }

  std::optional<BatchDefect> examine_whole_model() {
    Capture whole = capture_;
    add_whole_model(whole, first_.failed_op);
    const Diagnosis diagnosis = diagnose_with_model(whole);
    const Failed* failure = diagnosis.replay.failure();
    if (failure == nullptr || !failure->op || !failure->bad_element) return std::nullopt;
    if (failure->op != first_.failed_op) keep_failure(whole, *failure);
    store_findings(capture_,
                   {*failure->op, diagnosis.origin, diagnosis.recomputation, diagnosis.first_nan});
    const auto& defect = diagnosis.defect;
    const bool is_new =
        defect && (!first_.defect || defect->op != first_.defect->op ||
                   (!defect->named.empty() && defect->named != first_.defect->named));
    return is_new ? defect : std::nullopt;
  }

  // Gives the capture what it needs to show a failure that only the whole model has shown.
  void keep_failure(const Capture& whole, const Failed& failure) {
    const size_t op = *failure.op;
    const View operand = operand_of(whole, failure)->view;
    read([&] {
      if (has_asserted(whole, failure)) device_->note_faulting_op(op);
      add_inputs_of(capture_, op, *device_);
    });
    // A compiled graph's operands never lie in the job's memory.
    add_replayed_inputs(capture_, whole, op, {operand}, options_while_recording(whole));
  }

  Capture& capture_;
  const FirstFindings& first_;
  JobTensors* device_;  // Null if there is nothing to read.
};

}  // namespace

FirstFindings take_first_look(const Capture& capture) {
  const ReplayOptions options = options_while_recording(capture);
  Replay found = replay(capture, options, Depth::kDataMovementOnly);
  overrule_by_recording(capture, found);
  // A kernel's fault is examined later, once its inputs have been read from the device.
  if (const Failed* failure = found.failure(); failure != nullptr && failure->fault)
    return {.failed_op = failure->op,
            .has_faulted = failure->fault->evidence == KernelFault::Evidence::kMarks};
  const Diagnosis diagnosis = find_nan_check(capture)
                                  ? diagnose(capture, options)
                                  : diagnose_quickly(capture, options, std::move(found));
  const Failed* failure = diagnosis.replay.failure();
  return {.defect = diagnosis.defect,
          .failed_op = failure != nullptr ? failure->op : std::nullopt,
          .has_faulted = failure != nullptr && has_asserted(capture, *failure),
          .has_bad_operand = failure != nullptr && failure->bad_element && !failure->unnoticed,
          .needs_model = needs_model(capture, diagnosis)};
}

std::optional<BatchDefect> complete_capture(Capture& capture, const FirstFindings& first,
                                            JobTensors* device) {
  return Completer(capture, first, device).run();
}

}  // namespace torchrepro
