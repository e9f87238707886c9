#include "replayer/analysis/divergence.h"

#include <algorithm>
#include <cmath>

#include "base/debug_log.h"
#include "pytorch/device/cuda.h"
#include "pytorch/ops/moves.h"
#include "replayer/analysis/perturbed_replays.h"
#include "replayer/analysis/rounding.h"
#include "replayer/analysis/serialization.h"
#include "replayer/engine/enter_mode.h"
#include "replayer/engine/rules.h"

namespace torchrepro {

namespace {

using replayer::Interpreter;
using Result = Recomputation::Result;

constexpr ReplayOptions kRecomputeOnCpu{.recompute = true};

std::optional<size_t> last_writer(const Capture& capture, size_t before, const View& view,
                                  const Shape& position) {
  const int64_t address = address_of(view, position);
  for (size_t index = before; index-- > 0;) {
    for (const View& written : writes_of(capture, capture.ops[index])) {
      if (written.storage == view.storage && position_at(written, address)) return index;
    }
  }
  return std::nullopt;
}

// Computes the operand in a single CPU replay, which settles most failures. kDiverged here only
// means that the CPU's values are valid.
Result recompute_once(const Capture& capture, size_t last, const ops::CheckedOperand& operand) {
  // The operand's snapshots are removed, so that the operand stays unknown if it cannot be
  // computed.
  Capture without_operand = capture;
  for (auto& op : without_operand.ops) {
    op.extremes.clear();
    std::erase_if(op.snapshots, [&](const Snapshot& snapshot) {
      return snapshot.kind == SnapshotKind::kDerived &&
             snapshot.view.storage == operand.view.storage;
    });
  }
  replayer::Observer no_observer;
  Interpreter interpreter(without_operand, kRecomputeOnCpu, Depth::kKnown, c10::kCPU, no_observer);
  interpreter.run_up_to(last);
  auto& memory = interpreter.memory();
  if (!is_known(memory.certainty(operand.view))) return Result::kUnknown;
  const bool bad =
      replayer::bad_elements_in(operand, memory.tensor(operand.view)).any().item<bool>();
  return bad ? Result::kBadOnCpuToo : Result::kDiverged;
}

// Runs a reference replay on the CPU and an observed replay in lockstep, and compares the inputs of
// each op. The observed replay runs on a device, or else runs on the CPU and prefers the values
// that the job saved.
class DivergenceSearch {
 public:
  DivergenceSearch(const Capture& capture, const ReplayOptions& observed, c10::Device target)
      : capture_(capture),
        on_device_(!target.is_cpu()),
        reference_(capture, kRecomputeOnCpu, Depth::kKnown, c10::kCPU, no_observer_),
        observed_(capture, observed, Depth::kKnown, target, no_observer_),
        perturbed_(capture) {}

  Recomputation run(size_t last, const ops::CheckedOperand& operand) {
    const auto needed = replayer::ancestry_of(capture_, last);
    auto all = perturbed_.interpreters();
    all.insert(all.end(), {&reference_, &observed_});
    std::optional<Divergence> first;
    for (size_t index = 0; index < last; ++index) {
      const bool is_needed = std::ranges::binary_search(needed, index);
      for (auto* interpreter : all) interpreter->load(index);
      const Op& op = capture_.ops[index];
      if (is_needed && (on_device_ || !op.snapshots.empty())) {
        for (const View& view : reads_of(capture_, op)) {
          if (!first) first = find_difference(index, view, /*only=*/{});
        }
      }
      for (auto* interpreter : all) {
        is_needed ? interpreter->execute(index) : interpreter->invalidate_outputs(index);
        interpreter->release(index);
      }
    }
    for (auto* interpreter : all) interpreter->load(last);
    if (!is_known(observed_.memory().certainty(operand.view))) return {Result::kUnknown};
    const auto bad =
        replayer::bad_elements_in(operand, observed_.memory().tensor(operand.view).cpu());
    could_judge_ = false;
    const auto at_failure = find_difference(last, operand.view, bad);
    if (!at_failure) return {could_judge_ ? Result::kWithinRounding : Result::kUnknown};
    return {Result::kDiverged, first.value_or(*at_failure)};
  }

 private:
  // If the mask `only` is defined, compares the selected elements, each against its own tolerance.
  // Otherwise compares all elements against the largest tolerance, so that a near-tie which no
  // perturbed replay happened to flip is not mistaken for a wrong kernel.
  std::optional<Divergence> find_difference(size_t reader, const View& view,
                                            const at::Tensor& only) {
    if (element_count(view.sizes) == 0 || info(view.dtype).kind == NumberKind::kComplex ||
        !is_known(reference_.memory().certainty(view)) ||
        !is_known(observed_.memory().certainty(view))) {
      return std::nullopt;
    }
    const auto on_cpu = reference_.memory().tensor(view);
    const auto on_device = observed_.memory().tensor(view).cpu();
    const auto expected = on_cpu.to(at::kDouble);
    const auto difference = analysis::distance_between(on_device.to(at::kDouble), expected);
    if (!difference.any().item<bool>()) return std::nullopt;
    const auto tolerance = perturbed_.tolerance(view, expected);
    const auto wrong = only.defined() ? difference.gt(tolerance).logical_and(only)
                                      : difference.gt(tolerance.max());
    if (!wrong.any().item<bool>()) {
      could_judge_ = std::isfinite(tolerance.max().item<double>());
      return std::nullopt;
    }
    const auto index = wrong.flatten().to(at::kByte).argmax().item<int64_t>();
    const Shape position = unravel(index, view.sizes);
    const auto writer = last_writer(capture_, reader, view, position);
    if (!writer) return std::nullopt;
    return Divergence{*writer, position, replayer::number_at(on_device, index),
                      replayer::number_at(on_cpu, index), on_device_};
  }

  const Capture& capture_;
  bool on_device_;
  bool could_judge_ = false;  // True if the last difference was within a finite tolerance.
  replayer::Observer no_observer_;
  Interpreter reference_;
  Interpreter observed_;
  analysis::PerturbedReplays perturbed_;
};

Recomputation compare_in_child(const Capture& capture, const Failed& failure,
                               ReplayOptions options) {
  const auto operand = operand_of(capture, failure);
  if (!operand || uses_only_cpu(capture)) return {};
  options.recompute = options.mode != Mode::kCpu;
  const auto found =
      sandbox::result_of_child<Recomputation>(options.timeout, [&]() -> Recomputation {
        const auto target = replayer::enter_mode(capture, options);
        const Result once =
            target ? recompute_once(capture, *failure.op, *operand) : Result::kUnknown;
        if (once != Result::kDiverged) return {once};
        // The search is never destroyed, because freeing the tensors of a dead device may abort the
        // process.
        static auto* const comparison = new DivergenceSearch(capture, options, *target);
        return comparison->run(*failure.op, *operand);
      });
  constexpr const char* kResults[] = {"not needed", "unknown", "bad too", "within rounding",
                                      "different"};
  if (!found || found->result > Result::kDiverged) return {Result::kUnknown};
  if (found->divergence) require_ops_of(capture, std::vector{found->divergence->op});
  debug_log("computed the bad value on the CPU, beside {}: {}",
            options.recompute ? "the device" : "what the job saved",
            kResults[static_cast<size_t>(found->result)]);
  return *found;
}

}  // namespace

Recomputation recompute_bad_value(const Capture& capture, const Failed& failure,
                                  const ReplayOptions& options) {
  auto found = compare_in_child(capture, failure, options.in_mode(Mode::kCpu));
  if (!found.divergence) return found;
  // If a factory op such as zeros was the last writer, an extension's unrecorded kernel probably
  // filled the tensor.
  const Op& writer = capture.ops[found.divergence->op];
  if (reads_of(capture, writer).empty()) return {};
  if (!device_of(capture, writer).is_cpu()) return found;
  // The last writer ran on the host. NumPy may have changed the tensor, or a wrong value from a
  // device may have gone into it.
  const auto computes_on_device = [&](size_t index) {
    const Op& op = capture.ops[index];
    return !device_of(capture, op).is_cpu() && ops::move_of(capture, op) == nullptr;
  };
  const auto before = replayer::ancestry_of(capture, found.divergence->op);
  return {std::ranges::any_of(before, computes_on_device) ? Result::kUnknown : Result::kNotNeeded};
}

std::optional<Divergence> find_wrong_kernel(const Capture& capture, const Failed& failure,
                                            const ReplayOptions& options) {
  device::cuda::load_torch_kernels();
  return compare_in_child(capture, failure, options.in_mode(Mode::kBlocking)).divergence;
}

}  // namespace torchrepro
