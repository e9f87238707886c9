// Trains a linear classifier with libtorch. One label of the fourth batch is out of range.
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <c10/core/GradMode.h>
#include <torchrepro/record.h>

#include <iostream>

namespace {

void train() {
  const auto features = at::rand({40, 6});
  const auto labels = at::randint(3, {40}, at::kLong);
  labels[29].fill_(3);
  auto weight = at::rand({6, 3}).requires_grad_();
  for (int64_t row = 0; row < 40; row += 8) {
    const auto scores = features.narrow(0, row, 8).mm(weight);
    at::cross_entropy_loss(scores, labels.narrow(0, row, 8)).backward();
    const c10::AutoGradMode no_grad(false);
    weight.sub_(weight.grad(), 0.1);
    weight.mutable_grad().reset();
    torchrepro::step();
  }
}

}  // namespace

int main() try { torchrepro::record("torchrepro-out", train); } catch (const std::exception&) {
  std::cerr << "training failed\n";
  return 1;
}
