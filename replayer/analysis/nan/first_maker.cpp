#include "replayer/analysis/nan/first_maker.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "base/debug_log.h"
#include "replayer/analysis/nan/non_finite.h"

namespace torchrepro::analysis {
namespace {

// Masks hold infs on purpose, so infs count as bad only if no NaN explains the value.
enum class Bad : uint8_t { kNan, kNanOrInf };

bool is_bad(double value, Bad bad) {
  return bad == Bad::kNan ? std::isnan(value) : !std::isfinite(value);
}

// Returns 0 for a view whose values are unknown.
double worst_in(replayer::Memory& memory, const View& view) {
  return can_be_non_finite(view.dtype) && is_known(memory.certainty(view))
             ? worst_value(memory.tensor(view))
             : 0;
}

// The ops that pass a bad value on to some views, through tensors that all hold bad values.
struct Spread {
  std::set<size_t> ops;
  std::vector<Maker> sources;  // The ops among them that read no bad output of another op.
};

// Replays the ops unchanged, and notes the worst value of each output.
class WatchedReplay final : public replayer::Observer {
 public:
  WatchedReplay(const Capture& capture, size_t last, const ReplayOptions& options,
                c10::Device target, replayer::Weights weights)
      : capture_(capture), interpreter_(capture, options, Depth::kKnown, target, *this) {
    interpreter_.run_up_to(last, weights);
  }

  [[nodiscard]] Spread spread_to(const std::vector<View>& views, Bad bad) const {
    Spread spread;
    std::vector<const Output*> pending = bad_writers_of(views, SIZE_MAX, bad);
    while (!pending.empty()) {
      const Output& output = *pending.back();
      pending.pop_back();
      if (!spread.ops.insert(output.op).second) continue;
      const auto earlier =
          bad_writers_of(reads_of(capture_, capture_.ops[output.op]), output.op, bad);
      if (earlier.empty()) spread.sources.push_back({output.op, output.view});
      pending.insert(pending.end(), earlier.begin(), earlier.end());
    }
    return spread;
  }

 private:
  struct Output {
    size_t op;
    View view;
    double worst;
  };

  void ran(const replayer::Call& call, const torch::jit::Stack& /*results*/) override {
    for (const View& view : writes_of(capture_, capture_.ops[call.op]))
      outputs_[view.storage].push_back({call.op, view, worst_in(interpreter_.memory(), view)});
  }

  void raised(const replayer::Call& /*call*/, const std::string& message) override {
    if (is_out_of_memory(kind_of_error(message))) throw std::bad_alloc();
  }

  // Returns the bad outputs whose values the views may still hold when op `reader` begins.
  [[nodiscard]] std::vector<const Output*> bad_writers_of(const std::vector<View>& views,
                                                          size_t reader, Bad bad) const {
    std::vector<const Output*> found;
    for (const View& view : views) {
      const auto written = outputs_.find(view.storage);
      if (written == outputs_.end()) continue;
      for (const Output& output : std::views::reverse(written->second)) {
        if (output.op >= reader || !extent(output.view).overlaps(extent(view))) continue;
        if (is_bad(output.worst, bad)) found.push_back(&output);
        if (output.view == view ||
            (is_contiguous(output.view) && extent(output.view).contains(extent(view))))
          break;
      }
    }
    return found;
  }

  const Capture& capture_;
  std::map<uint32_t, std::vector<Output>> outputs_;  // By storage, in the order of the ops.
  replayer::Interpreter interpreter_;
};

// Replays, and replaces the bad values in the outputs of some ops by a finite value.
class RepairingReplay final : public replayer::Observer {
 public:
  RepairingReplay(const Capture& capture, const ReplayOptions& options, c10::Device target, Bad bad,
                  std::set<size_t> ops)
      : capture_(capture),
        bad_(bad),
        ops_(std::move(ops)),
        interpreter_(capture, options, Depth::kKnown, target, *this) {}

  replayer::Interpreter& interpreter() { return interpreter_; }
  [[nodiscard]] const std::map<size_t, View>& repaired() const { return repaired_; }

 private:
  void ran(const replayer::Call& call, const torch::jit::Stack& /*results*/) override {
    if (!ops_.contains(call.op)) return;
    auto& memory = interpreter_.memory();
    for (const View& view : writes_of(capture_, capture_.ops[call.op])) {
      if (!is_bad(worst_in(memory, view), bad_)) continue;
      repaired_.emplace(call.op, view);
      const auto values = memory.tensor(view);
      const auto mask = bad_ == Bad::kNan ? values.isnan() : values.isfinite().logical_not();
      memory.store(view, values.masked_fill(mask, kFiniteReplacement));
    }
  }

  void raised(const replayer::Call& /*call*/, const std::string& message) override {
    if (is_out_of_memory(kind_of_error(message))) throw std::bad_alloc();
  }

  const Capture& capture_;
  Bad bad_;
  std::set<size_t> ops_;
  std::map<size_t, View> repaired_;
  replayer::Interpreter interpreter_;
};

}  // namespace

std::optional<Maker> find_first_maker(const Capture& capture, size_t last,
                                      const std::vector<View>& views, const ReplayOptions& options,
                                      c10::Device target, replayer::Weights weights) {
  ReplayOptions recomputing = options;
  recomputing.recompute = true;
  Bad bad = Bad::kNan;
  Spread spread;
  {
    const WatchedReplay watched(capture, last, recomputing, target, weights);
    spread = watched.spread_to(views, bad);
    if (spread.ops.empty()) spread = watched.spread_to(views, bad = Bad::kNanOrInf);
  }
  if (spread.ops.empty()) return std::nullopt;

  std::map<size_t, View> by_op;
  {
    RepairingReplay listing(capture, recomputing, target, bad, spread.ops);
    listing.interpreter().run_up_to(last, weights);
    by_op = listing.repaired();
  }
  // A repair changes what a test such as `isnan` finds, and may so keep a later op from making its
  // bad value.
  for (const Maker& source : spread.sources) by_op.emplace(source.op, source.output);
  std::vector<Maker> makers;
  makers.reserve(by_op.size());
  for (const auto& [op, output] : by_op) makers.push_back({op, output});
  debug_log("{} ops pass the value on, and {} of them make one", spread.ops.size(), makers.size());

  const auto is_enough = [&](size_t left_alone) {
    std::set<size_t> repaired;
    for (const Maker& maker : std::span(makers).subspan(left_alone)) repaired.insert(maker.op);
    RepairingReplay trial(capture, recomputing, target, bad, std::move(repaired));
    trial.interpreter().run_up_to(last, weights);
    return std::ranges::any_of(views, [&](const View& view) {
      return is_bad(worst_in(trial.interpreter().memory(), view), bad);
    });
  };
  // The first maker is the likeliest, so it is tried before the search halves the range.
  size_t too_few = 0;
  size_t enough = makers.size();
  while (enough - too_few > 1) {
    const size_t middle = too_few == 0 ? 1 : std::midpoint(too_few, enough);
    (is_enough(middle) ? enough : too_few) = middle;
  }
  return makers[enough - 1];
}

}  // namespace torchrepro::analysis
