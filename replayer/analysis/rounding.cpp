#include "replayer/analysis/rounding.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randint.h>

#include <cmath>

#include "pytorch/ops/moves.h"

namespace torchrepro::analysis {
namespace {

// A few samples of the noise fall well short of its worst case.
constexpr double kNoiseMargin = 16;

// The relative size of one rounding. A GPU may compute float32 in TF32, which is as coarse as
// float16.
double rounding_of(DType dtype) {
  if (info(dtype).kind != NumberKind::kFloat) return 0;
  if (dtype == DType::kFloat64) return 0x1p-40;
  return dtype == DType::kFloat32 || info(dtype).name == "float16" ? 0x1p-10
         : info(dtype).size == 2                                   ? 0x1p-7
                                                                   : 0x1p-2;
}

}  // namespace

class PerturbedReplays::Replay final : public replayer::Observer {
 public:
  Replay(const Capture& capture, uint64_t seed, double direction)
      : capture_(capture),
        seed_(seed),
        direction_(direction),
        interpreter_(capture, {.recompute = true}, Depth::kKnown, c10::kCPU, *this) {}

  replayer::Interpreter& interpreter() { return interpreter_; }

 private:
  void ran(const replayer::Call& call, const torch::jit::Stack& /*results*/) override {
    const Op& op = capture_.ops[call.op];
    if (device_of(capture_, op).is_cpu() || ops::move_of(capture_, op) != nullptr) return;
    auto generator = at::detail::createCPUGenerator(seed_ << 24U ^ call.op);
    for_each_write(capture_, op, [&](const View& view) {
      const auto values = interpreter_.memory().tensor(view);
      if (rounding_of(view.dtype) == 0 || !values.is_non_overlapping_and_dense()) return;
      const auto signs = at::randint(2, view.sizes, generator, at::kDouble).mul_(2).sub_(1);
      values.copy_(
          signs.mul_(direction_ * rounding_of(view.dtype)).add_(1).mul_(values.to(at::kDouble)));
    });
  }

  const Capture& capture_;
  uint64_t seed_;
  double direction_;
  replayer::Interpreter interpreter_;
};

PerturbedReplays::PerturbedReplays(const Capture& capture) {
  for (const uint64_t seed : {1, 2}) {
    for (const double direction : {1, -1}) replays_.emplace_back(capture, seed, direction);
  }
}

PerturbedReplays::~PerturbedReplays() = default;

std::vector<replayer::Interpreter*> PerturbedReplays::interpreters() {
  std::vector<replayer::Interpreter*> all;
  all.reserve(replays_.size());
  for (auto& replay : replays_) all.push_back(&replay.interpreter());
  return all;
}

at::Tensor PerturbedReplays::tolerance(const View& view, const at::Tensor& unperturbed) {
  // A small element may be the difference of large ones, and then has their error.
  const auto largest = unperturbed.nan_to_num(0, 0, 0).abs().max();
  auto moved = largest.mul(rounding_of(view.dtype)).expand_as(unperturbed);
  for (auto& replay : replays_) {
    auto& memory = replay.interpreter().memory();
    if (!is_known(memory.certainty(view))) return moved.add(INFINITY);
    const auto values = memory.tensor(view).to(at::kDouble);
    const auto same = values.isclose(unperturbed, 0, 0, /*equal_nan=*/true);
    moved = moved.maximum(
        values.sub(unperturbed).abs().nan_to_num(INFINITY, INFINITY).masked_fill(same, 0));
  }
  return moved.mul(kNoiseMargin);
}

}  // namespace torchrepro::analysis
