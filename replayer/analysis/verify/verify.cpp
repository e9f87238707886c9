#include "replayer/analysis/verify/verify.h"

#include <fmt/format.h>

#include "base/debug_log.h"
#include "base/signals.h"
#include "base/text.h"
#include "pytorch/device/cuda.h"
#include "pytorch/device/device.h"
#include "replayer/analysis/verify/coverage.h"
#include "replayer/analysis/verify/judge.h"
#include "replayer/analysis/verify/op_walk.h"
#include "replayer/analysis/verify/serialization.h"
#include "replayer/engine/enter_mode.h"

namespace torchrepro {
namespace {

using Reason = Inconclusive::Reason;

class Verifier final : public analysis::OpWalk {
 public:
  Verifier(const Capture& capture, const ReplayOptions& options, c10::Device target)
      : OpWalk(capture, options, target), capture_(capture), judge_(capture, target) {}

  Verification& found() { return found_; }

 private:
  bool on_op(const analysis::OpParts& op, const std::vector<analysis::Output>& outputs,
             bool on_gpu) override {
    const auto [comparison, only_on_device] = judge_.judge(op, outputs, on_gpu);
    const auto* difference = std::get_if<Difference>(&comparison);
    if (difference == nullptr) {
      on_skipped(op.op, std::get<SkipReason>(comparison));
      return true;
    }
    ++found_.checked;
    found_.checked_on_device += only_on_device ? 1 : 0;
    found_.sampled += op.is_sample ? 1 : 0;
    if (difference->count > 0) {
      found_.wrong = *difference;
    } else {
      found_.note_near_miss(*difference);
    }
    return !found_.wrong;
  }

  void on_skipped(size_t op, SkipReason why) override {
    debug_log("op {}, {}, is skipped, for reason {}", op,
              operator_of(capture_, capture_.ops[op]).name, static_cast<int>(why));
    ++found_.skip_counts.at(static_cast<size_t>(why));
  }

  void on_new_error(size_t op, const std::string& message) override {
    if (!found_.inconclusive)
      found_.inconclusive = {Reason::kDifferentError, op, first_line(message)};
  }

  const Capture& capture_;
  analysis::Judge judge_;
  Verification found_;
};

Verification verify_here(const Capture& capture, const ReplayOptions& options) {
  const auto target = replayer::enter_mode(capture, options);
  if (!target) return {.inconclusive = Inconclusive{Reason::kNoGpu}};
  // The verifier is never destroyed, because freeing the tensors of a dead device may abort the
  // process.
  static auto* const verifier = new Verifier(capture, options, *target);
  Verification& found = verifier->found();
  found.device_type = c10::DeviceTypeName(target->type(), /*lower_case=*/true);
  try {
    verifier->run();
  } catch (const c10::Error& error) {
    found.inconclusive = {Reason::kError, {}, first_line(device::message_of(error))};
  } catch (const std::bad_alloc&) {
    found.inconclusive = {Reason::kOutOfMemory};
  }
  if (const auto device_error = device::wait(*target); device_error && !found.inconclusive)
    found.inconclusive = {Reason::kError, {}, first_line(*device_error)};
  return found;
}

}  // namespace

Verification verify(const Capture& capture, const ReplayOptions& options) {
  if (options.mode != Mode::kCpu) device::cuda::load_torch_kernels();
  const auto ended = sandbox::run_in_child(
      [&](int result_file) { sandbox::send_result(result_file, verify_here(capture, options)); },
      options.timeout, options.quiet);
  if (const auto* crash = std::get_if<sandbox::Crashed>(&ended))
    return {.inconclusive = Inconclusive{Reason::kKilled, {}, signal_name(crash->signal)}};
  const auto* result_file = std::get_if<Descriptor>(&ended);
  if (result_file == nullptr)
    return {.inconclusive =
                Inconclusive{Reason::kTimedOut, {}, fmt::format("{:g}", options.timeout)}};
  auto found = sandbox::receive_result(*result_file).get<Verification>();
  require_ops_of(capture, found);
  found.gap = analysis::find_coverage_gap(capture, found);
  return found;
}

}  // namespace torchrepro
