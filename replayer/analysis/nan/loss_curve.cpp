#include "replayer/analysis/nan/loss_curve.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace torchrepro::analysis {
namespace {

// A loss is compared with up to kRecent earlier losses. Fewer than kEnough losses say little about
// the usual spread.
constexpr size_t kRecent = 50;
constexpr size_t kEnough = 10;

constexpr double kFarAbove = 10;

double quantile(std::span<const double> values, size_t one_in) {
  std::vector sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return sorted[(sorted.size() - 1) / one_in];
}

// Returns true if the value is several times the highest recent loss, or is well above that loss
// and far outside the recent spread.
bool is_jump(std::span<const double> recent, double value) {
  const auto [lowest, highest] = std::ranges::minmax(recent);
  const double size = std::max(std::abs(lowest), std::abs(highest));
  const double rise = value - highest;
  if (size == 0 || recent.size() < kEnough) return size > 0 && rise > kFarAbove * size;
  return rise > 2 * size || (rise > size / 2 && rise > kFarAbove * (highest - quantile(recent, 2)));
}

}  // namespace

LossCurve examine_losses(const std::vector<Loss>& losses) {
  LossCurve curve;
  const auto last = std::find_if(losses.rbegin(), losses.rend(), std::mem_fn(&Loss::trained));
  std::vector<size_t> finite;
  std::vector<double> values;
  for (size_t index = 0; index < losses.size(); ++index) {
    const Loss& loss = losses[index];
    if (!loss.trained || loss.frame != last->frame) continue;
    curve.losses.push_back(index);
    if (!std::isfinite(loss.value)) continue;
    finite.push_back(index);
    values.push_back(loss.value);
  }
  const auto recent_before = [&](size_t at) {
    return std::span(values).first(at).last(std::min(at, kRecent));
  };
  const auto jump_at = [&](size_t at) {
    return LossCurve::Jump{finite[at], std::ranges::max(recent_before(at))};
  };
  for (size_t at = 1; at < values.size() && !curve.first_jump; ++at) {
    if (is_jump(recent_before(at), values[at])) curve.first_jump = jump_at(at);
  }
  if (values.size() < 3) return curve;

  // A loss near 0 may grow a hundredfold and still be healthy, so the usual level is never below
  // the first loss.
  const double usual = std::max(std::abs(values[0]), std::abs(quantile(values, 4)));
  const auto is_far_above = [&](double value) { return value > kFarAbove * usual; };
  curve.diverged = usual > 0 && std::ranges::all_of(std::span(values).last(2), is_far_above);
  if (curve.diverged && !curve.first_jump) {
    const auto has_risen = [&](double value) { return value > 3 * usual; };
    curve.first_jump = jump_at(std::ranges::find_if(values, has_risen) - values.begin());
  }
  return curve;
}

}  // namespace torchrepro::analysis
