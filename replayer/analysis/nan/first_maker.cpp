#include "replayer/analysis/nan/first_maker.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/debug_log.h"
#include "replayer/analysis/nan/non_finite.h"

namespace torchrepro::analysis {
namespace {

// Replays, and replaces the bad values in the ops' outputs by a finite value.
class RepairingReplay final : public replayer::Observer {
 public:
  RepairingReplay(const Capture& capture, const ReplayOptions& options, c10::Device target,
                  bool only_nans)
      : capture_(capture),
        only_nans_(only_nans),
        interpreter_(capture, options, Depth::kKnown, target, *this) {}

  replayer::Interpreter& interpreter() { return interpreter_; }
  [[nodiscard]] const std::vector<Maker>& repaired() const { return repaired_; }

  // Makes the replay repair only the outputs of these ops.
  void repair_only(std::span<const Maker> makers) { only_ = makers; }

  bool is_bad(const View& view) {
    auto& memory = interpreter_.memory();
    if (!can_be_non_finite(view.dtype) || !is_known(memory.certainty(view))) return false;
    const double worst = worst_value(memory.tensor(view));
    return only_nans_ ? std::isnan(worst) : !std::isfinite(worst);
  }

 private:
  void ran(const replayer::Call& call, const torch::jit::Stack& /*results*/) override {
    if (only_ && std::ranges::count(*only_, call.op, &Maker::op) == 0) return;
    for (const View& view : writes_of(capture_, capture_.ops[call.op])) {
      if (!is_bad(view)) continue;
      repaired_.push_back({call.op, view});
      auto& memory = interpreter_.memory();
      const auto values = memory.tensor(view);
      const auto bad = only_nans_ ? values.isnan() : values.isfinite().logical_not();
      memory.store(view, values.masked_fill(bad, kFiniteReplacement));
    }
  }

  void raised(const replayer::Call& /*call*/, const std::string& message) override {
    if (is_out_of_memory(kind_of_error(message))) throw std::bad_alloc();
  }

  const Capture& capture_;
  bool only_nans_;
  std::optional<std::span<const Maker>> only_;
  std::vector<Maker> repaired_;
  replayer::Interpreter interpreter_;
};

}  // namespace

std::optional<Maker> find_first_maker(const Capture& capture, size_t last,
                                      const std::vector<View>& views, const ReplayOptions& options,
                                      c10::Device target, replayer::Weights weights) {
  ReplayOptions recomputing = options;
  recomputing.recompute = true;
  // Masks hold infs on purpose, so infs are looked for only if no NaN explains the value.
  for (const bool only_nans : {true, false}) {
    std::vector<Maker> makers;
    {
      RepairingReplay listing(capture, recomputing, target, only_nans);
      listing.interpreter().run_up_to(last, weights);
      makers = listing.repaired();
    }
    debug_log("{} outputs have a new {}", makers.size(), only_nans ? "NaN" : "inf");
    const auto is_enough = [&](size_t left_alone) {
      RepairingReplay trial(capture, recomputing, target, only_nans);
      // An op with several bad outputs is left alone as a whole.
      while (left_alone < makers.size() && makers[left_alone].op == makers[left_alone - 1].op)
        ++left_alone;
      trial.repair_only(std::span(makers).subspan(left_alone));
      trial.interpreter().run_up_to(last, weights);
      return std::ranges::any_of(views, [&](const View& view) { return trial.is_bad(view); });
    };
    if (makers.empty()) continue;
    if (is_enough(1)) return makers[0];
    if (makers.size() == 1 || !is_enough(makers.size())) continue;
    size_t too_few = 1;
    size_t enough = makers.size();
    while (enough - too_few > 1) {
      const size_t middle = std::midpoint(too_few, enough);
      (is_enough(middle) ? enough : too_few) = middle;
    }
    return makers[enough - 1];
  }
  return std::nullopt;
}

}  // namespace torchrepro::analysis
