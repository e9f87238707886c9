#include "replayer/analysis/nan/loss_curve.h"

#include <cmath>

#include "replayer/report/loss_plot.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

// Returns the curve of `steady` losses near 2, followed by `values` and then a NaN.
LossCurve curve_after(int steady, const std::vector<double>& values) {
  std::vector<Loss> losses;
  const auto add = [&](double value) { losses.push_back({std::ssize(losses), value, 0, true}); };
  for (int step = 0; step < steady; ++step) add(2 + 0.05 * (step % 3));
  for (const double value : values) add(value);
  add(NAN);
  return analysis::examine_losses(losses);
}

TEST_CASE("a steady or falling loss has no jump") {
  for (const auto& curve : {curve_after(40, {2.5, 1}), curve_after(0, {9, 3, 4, 1e-9, 1e-9})}) {
    CHECK_FALSE(curve.first_jump);
    CHECK_FALSE(curve.diverged);
  }
}

TEST_CASE("a spike that the loss recovers from is a jump, and no divergence") {
  const auto curve = curve_after(40, {4, 2, 90, 2, 2});
  CHECK(curve.first_jump.value().loss == 40);
  CHECK_FALSE(curve.diverged);
}

TEST_CASE("one high loss before the NaN is no divergence") {
  CHECK_FALSE(curve_after(40, {1e30}).diverged);
}

TEST_CASE("slow growth is a divergence") {
  std::vector<double> values(40);
  for (size_t step = 0; step < values.size(); ++step) values[step] = 2 * std::pow(1.2, step);
  const auto curve = curve_after(0, values);
  CHECK(curve.diverged);
  CHECK(curve.first_jump);
}

TEST_CASE("a loss that rises again from near 0 has not diverged") {
  CHECK_FALSE(curve_after(1, {1e-8, 1e-8, 1e-8, 1e-8, 1e-3, 1e-2}).diverged);
}

TEST_CASE("each line of the program has a separate curve") {
  std::vector<Loss> losses(40);
  for (uint32_t step = 0; step < losses.size(); ++step)
    losses[step] = {step, step % 2 == 0 ? 1.0 : 500.0, step % 2, true};
  const auto curve = analysis::examine_losses(losses);
  CHECK(curve.losses.size() == 20);
  CHECK_FALSE(curve.first_jump);
}

TEST_CASE("a plot takes any values") {
  CHECK(plot({{0, 1}, {1, 3}, {2, NAN}}, 2) ==
        "        3 | *!\n        1 |*  \n          +--- steps 0 to 2");
  CHECK(plot({{0, NAN}}, 2).empty());
  CHECK(plot({{0, -1.7e308}, {1, 1.7e308}}, 2).starts_with(" 1.7e+308 | *\n"));
  CHECK(plot({{0, 0}, {1, 0}}, 2).starts_with("        0 |  \n        0 |**\n"));
}

}  // namespace
}  // namespace torchrepro
