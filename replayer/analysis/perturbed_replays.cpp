#include "replayer/analysis/perturbed_replays.h"

#include <ATen/CPUGeneratorImpl.h>

#include <cmath>

#include "pytorch/ops/moves.h"
#include "replayer/analysis/rounding.h"

namespace torchrepro::analysis {
namespace {

// A few random perturbations move a value much less than the worst case does.
constexpr double kNoiseMargin = 16;

// Assumes TF32 for float32, whatever the op's settings are, since a tolerance that is too tight
// would blame a correct kernel. Returns 0 for a dtype that is not perturbed.
double device_rounding_of(DType dtype) {
  if (info(dtype).kind != NumberKind::kFloat) return 0;
  return rounding_of(dtype, Float32Precision::kTf32, Headroom::kForOwnDtype);
}

}  // namespace

class PerturbedReplays::Replay final : public replayer::Observer {
 public:
  Replay(const Capture& capture, Perturbation perturbation)
      : capture_(capture),
        perturbation_(perturbation),
        interpreter_(capture, {.recompute = true}, Depth::kKnown, c10::kCPU, *this) {}

  replayer::Interpreter& interpreter() { return interpreter_; }

 private:
  void ran(const replayer::Call& call, const torch::jit::Stack& /*results*/) override {
    const Op& op = capture_.ops[call.op];
    if (device_of(capture_, op).is_cpu() || ops::move_of(capture_, op) != nullptr) return;
    auto generator = at::detail::createCPUGenerator(perturbation_.seed << 24U ^ call.op);
    for_each_write(capture_, op, [&](const View& view) {
      const auto values = interpreter_.memory().tensor(view);
      const double amount = perturbation_.direction * device_rounding_of(view.dtype);
      if (amount == 0 || !values.is_non_overlapping_and_dense()) return;
      values.copy_(perturb(values.to(at::kDouble), amount, generator));
    });
  }

  const Capture& capture_;
  Perturbation perturbation_;
  replayer::Interpreter interpreter_;
};

PerturbedReplays::PerturbedReplays(const Capture& capture) {
  for (const Perturbation perturbation : perturbations(Pairing::kAllMirrored))
    replays_.emplace_back(capture, perturbation);
}

PerturbedReplays::~PerturbedReplays() = default;

std::vector<replayer::Interpreter*> PerturbedReplays::interpreters() {
  std::vector<replayer::Interpreter*> all;
  all.reserve(replays_.size());
  for (auto& replay : replays_) all.push_back(&replay.interpreter());
  return all;
}

at::Tensor PerturbedReplays::tolerance(const View& view, const at::Tensor& unperturbed) {
  // A small element may be the difference of large values, and then carries their error.
  const auto largest = unperturbed.nan_to_num(0, 0, 0).abs().max();
  auto moved = largest.mul(device_rounding_of(view.dtype)).expand_as(unperturbed);
  for (auto& replay : replays_) {
    auto& memory = replay.interpreter().memory();
    if (!is_known(memory.certainty(view))) return moved.add(INFINITY);
    moved = moved.maximum(distance_between(memory.tensor(view).to(at::kDouble), unperturbed));
  }
  return moved.mul(kNoiseMargin);
}

}  // namespace torchrepro::analysis
