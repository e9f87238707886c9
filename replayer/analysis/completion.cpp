#include "replayer/analysis/completion.h"

#include "base/debug_log.h"
#include "formats/facts.h"
#include "replayer/analysis/diagnosis.h"
#include "replayer/analysis/late_snapshots.h"
#include "replayer/analysis/model_findings.h"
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
    if (first_.failed_op) read([&] { add_inputs_of(capture_, *first_.failed_op, *device_); });
    const int64_t kept =
        device_ != nullptr ? std::min(kMostWeightsKept, device_->most_bytes_kept()) : 0;
    read([&] {
      if (!fill_missing_snapshots(capture_, /*behind=*/{}, *device_, kept) && first_.failed_op)
        fill_missing_snapshots(capture_, first_.failed_op, *device_, kept);
    });
    return first_.needs_model ? examine_whole_model() : std::nullopt;
  }

 private:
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
    read([&] {
      if (!fill_missing_snapshots(whole, first_.failed_op, *device_, device_->most_bytes_read()))
        throw std::runtime_error("the model exceeds a quarter of the host's memory or free disk");
      fix_dropout_masks(whole, *device_);
    });
    whole.findings = {};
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
  const Diagnosis diagnosis = diagnose_quickly(capture);
  const Failed* failure = diagnosis.replay.failure();
  return {.defect = diagnosis.defect,
          .failed_op = failure != nullptr ? failure->op : std::nullopt,
          .has_asserted = failure != nullptr && has_asserted(capture, *failure),
          .needs_model = needs_model(capture, diagnosis)};
}

std::optional<BatchDefect> complete_capture(Capture& capture, const FirstFindings& first,
                                            JobTensors* device) {
  return Completer(capture, first, device).run();
}

}  // namespace torchrepro
