#include "replayer/analysis/nan/explanation.h"

#include <algorithm>

#include "base/debug_log.h"
#include "formats/facts.h"
#include "replayer/analysis/diagnosis.h"
#include "replayer/analysis/late_snapshots.h"
#include "replayer/analysis/model_findings.h"
#include "replayer/analysis/nan/first_nan.h"
#include "replayer/analysis/replayed_inputs.h"

namespace torchrepro {
namespace {

// Starting CUDA in a child takes longer than a CPU needs for a step that reads this many bytes.
constexpr int64_t kMostBytesReadOnCpu = int64_t{1} << 30;

constexpr int64_t kMostInputBytesKept = 256 << 20;

// Returns the modes to replay in, the likeliest to succeed in time first.
std::vector<Mode> modes_for(const Capture& capture) {
  if (uses_only_cpu(capture)) return {Mode::kCpu};
  int64_t bytes = 0;
  bool draws_on_device = false;
  for (const Op& op : capture.ops) {
    if (op.step != capture.ops.back().step) continue;
    for_each_read(capture, op, [&](const View& view) { bytes += extent(view).size(); });
    draws_on_device |= op.random && !device_of(capture, op).is_cpu();
  }
  if (bytes > kMostBytesReadOnCpu || draws_on_device) return {Mode::kGpu, Mode::kCpu};
  return {Mode::kCpu, Mode::kGpu};
}

Device last_device_of(const Capture& capture) {
  const auto last = std::find_if(capture.ops.rbegin(), capture.ops.rend(),
                                 [&](const Op& op) { return !device_of(capture, op).is_cpu(); });
  return last != capture.ops.rend() ? device_of(capture, *last) : Device();
}

// An op on lists of tensors, as in an optimizer, may read the whole model. If that is too much to
// keep, only the list items behind the bad value are wanted.
std::vector<View> inputs_to_keep(const Capture& capture, const Failed& failure, int64_t room) {
  const Op& op = capture.ops[*failure.op];
  auto inputs = reads_of(capture, op);
  int64_t bytes = 0;
  for (const View& view : inputs) bytes += extent(view).size();
  if (bytes <= room) return inputs;
  inputs.clear();
  for (const Value& argument : op.arguments) {
    const auto* list = argument.as<Value::List>();
    const size_t item =
        list != nullptr && !list->empty() ? failure.non_finite->tensor % list->size() : 0;
    for_each_view(list != nullptr && !list->empty() ? (*list)[item] : argument,
                  [&](const View& view) {
                    if (extent(view).size() > room) return;
                    room -= extent(view).size();
                    inputs.push_back(view);
                  });
  }
  return inputs;
}

}  // namespace

std::optional<BatchDefect> explain_non_finite(Capture& capture, JobTensors& job,
                                              ReplayOptions options) {
  Capture whole = capture;
  const bool has_read_job = add_what_job_still_holds(whole, job);
  if (has_read_job) redraw_compiled_noise(whole);
  options.timeout = ReplayOptions().timeout;  // The caller sets a deadline.
  const int64_t memory_beside_job = options.memory;
  // A capture that lacks nothing is explained on the CPU, as a later diagnosis will be.
  for (const Mode mode : has_read_job ? modes_for(whole) : std::vector{Mode::kCpu}) {
    options.mode = mode;
    // CUDA maps far more address space than it uses, so a replay on a GPU gets the default cap.
    options.memory = mode == Mode::kCpu ? memory_beside_job : 0;
    if (mode != Mode::kCpu) job.lend_device(last_device_of(whole));
    Capture replayed = whole;
    if (mode == Mode::kCpu && has_read_job) fix_dropout_masks(replayed, job);
    Replay found = trace_nan_check(replayed, options);
    if (found.failure() == nullptr || !found.failure()->op) continue;

    // The inputs come first, because the search for the samples may use up the time.
    const Failed failure = *found.failure();
    if (has_read_job && failure.non_finite) {
      const int64_t room = std::min(kMostInputBytesKept, job.most_bytes_kept());
      add_replayed_inputs(capture, replayed, *failure.op, inputs_to_keep(capture, failure, room),
                          options);
    }
    const Diagnosis diagnosis = diagnose_in_mode(replayed, options, std::move(found));
    // A later diagnosis may not run the Triton kernels that this one has run.
    if ((has_read_job || !capture.triton_kernels.empty()) && failure.non_finite)
      store_findings(capture,
                     {.op = *failure.op, .origin = diagnosis.origin, .first_nan = failure});
    return diagnosis.defect;
  }
  capture.facts.emplace(facts::kNotExplained, "");
  debug_log("no replay has found the op that made the value");
  return std::nullopt;
}

}  // namespace torchrepro
