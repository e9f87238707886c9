#include "analysis/nan/propagation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/assertion.h"
#include "ops/names.h"

namespace torchrepro::analysis {
namespace {

// Inside the domain of every elementary function but acosh.
constexpr double kHealthy = 0.5;

double value_at(const at::Tensor& tensor, const Shape& position) {
  auto element = tensor;
  for (const int64_t at : position) element = element[at];
  return comparable(element).item<double>();
}

// An op that is never run again may have used any of its arguments, whatever it declares.
std::vector<View> distinct_inputs(const Capture& capture, const Op& op) {
  std::vector<View> views;
  const auto add = [&](const View& view) {
    if (std::ranges::find(views, view) == views.end()) views.push_back(view);
  };
  if (operator_of(capture, op).effect == Effect::kExternal) {
    for_each_view(op.arguments, add);
  } else {
    for_each_read(capture, op, add);
  }
  return views;
}

}  // namespace

NanPropagation::NanPropagation(const Capture& capture, size_t last, const ReplayOptions& options,
                               c10::Device target, replayer::Weights weights)
    : capture_(capture),
      interpreter_(capture, options, Depth::kKnown, target, *this),
      seen_(capture.ops.size()) {
  interpreter_.run_up_to(last, weights);
}

bool NanPropagation::holds_non_finite(const View& view) {
  auto& memory = interpreter_.memory();
  return is_known(memory.certainty(view)) && worst_element(memory.tensor(view));
}

void NanPropagation::starting(size_t op) {
  const Op& recorded = capture_.ops[op];
  auto& memory = interpreter_.memory();
  const auto outputs = writes_of(capture_, recorded);
  // A collective has arguments that are only room for its results.
  const bool collective = ops::is_collective(operator_of(capture_, recorded).name);
  Certainty certainty = collective ? Certainty::kMissing : Certainty::kExact;
  pending_non_finite_ = false;
  for (const View& view : distinct_inputs(capture_, recorded)) {
    const Certainty own = memory.certainty(view);
    certainty = collective ? std::min(certainty, own) : std::max(certainty, own);
    if (!is_known(own)) continue;
    pending_non_finite_ |= holds_non_finite(view);
    const bool overwritten = std::ranges::count(outputs, view.storage, &View::storage) > 0;
    pending_inputs_.emplace_back(view,
                                 overwritten ? memory.tensor(view).clone() : memory.tensor(view));
  }
  seen_[op].inputs = certainty;
}

void NanPropagation::finished(size_t op) {
  auto inputs = std::exchange(pending_inputs_, {});
  bool met_non_finite = pending_non_finite_;
  for (const View& view : writes_of(capture_, capture_.ops[op])) {
    seen_[op].ran |= is_known(interpreter_.memory().certainty(view));
    met_non_finite = met_non_finite || holds_non_finite(view);
  }
  if (!met_non_finite) return;
  for (auto& [view, values] : inputs)
    values = values.to(at::kCPU, values.scalar_type(), false, /*copy=*/true).contiguous();
  inputs_[op] = std::move(inputs);
}

std::optional<Element> NanPropagation::element_of(const View& view,
                                                  const std::optional<Shape>& position) {
  if (!is_known(interpreter_.memory().certainty(view))) return std::nullopt;
  const auto values = interpreter_.memory().tensor(view);
  const auto worst = worst_element(values);
  if (!worst) return std::nullopt;
  const Shape at = position.value_or(worst->position);
  const double value = value_at(values, at);
  return std::isfinite(value) ? std::nullopt : std::optional(Element{view, at, value});
}

// NaNs come first and -inf last, since that is what masks are made of.
std::vector<NanPropagation::Candidates> NanPropagation::candidates_of(size_t op) {
  std::vector<Candidates> candidates;
  const auto& inputs = inputs_[op];
  for (const double kind : {NAN, INFINITY, -INFINITY}) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!can_be_non_finite(inputs[i].first.dtype)) continue;
      const auto values = comparable(inputs[i].second).flatten();
      auto indices = (std::isnan(kind) ? values.isnan() : values.eq(kind)).nonzero().flatten();
      if (indices.numel() > 0) candidates.push_back({i, std::move(indices)});
    }
  }
  return candidates;
}

// The output when all but the first `kept` candidates are healed. Undefined if the op does not run.
at::Tensor NanPropagation::run_with(size_t op, const View& output,
                                    const std::vector<Candidates>& candidates, int64_t kept) {
  auto& memory = interpreter_.memory();
  auto inputs = inputs_[op];
  for (const auto& [input, indices] : candidates) {
    const auto healed = indices.slice(0, std::clamp<int64_t>(kept, 0, indices.numel()));
    kept -= indices.numel();
    if (healed.numel() == 0) continue;
    auto& values = inputs[input].second;
    const auto wide = values.element_size() == 1 ? values.to(at::kFloat) : values;
    values = wide.flatten().index_fill(0, healed, kHealthy).view(values.sizes());
  }
  for (const auto& [view, values] : inputs) memory.store(view, values);
  auto result = interpreter_.run_again(op) ? memory.tensor(output).cpu() : at::Tensor();
  for_each_view_in_op(capture_.ops[op], [&](const View& view) { memory.release(view.storage); });
  return result;
}

Element NanPropagation::candidate_at(size_t op, const std::vector<Candidates>& candidates,
                                     int64_t place) {
  for (const auto& [input, indices] : candidates) {
    if (place < indices.numel()) {
      const auto& [view, values] = inputs_[op][input];
      const Shape position = unravel(indices[place].item<int64_t>(), view.sizes);
      return {view, position, value_at(values, position)};
    }
    place -= indices.numel();
  }
  fail_assertion("the place is that of a candidate");
}

// For an op that cannot be run here: the input's element in the same place, or else its worst.
std::variant<Element, NanPropagation::End> NanPropagation::likely_cause(size_t op,
                                                                        const Element& output) {
  for (const auto& [view, values] : inputs_[op]) {
    if (view.sizes != output.view.sizes || !can_be_non_finite(view.dtype)) continue;
    const double value = value_at(values, output.position);
    if (!std::isfinite(value)) return Element{view, output.position, value};
  }
  if (const auto candidates = candidates_of(op); !candidates.empty())
    return candidate_at(op, candidates, 0);
  return is_known(seen_[op].inputs) ? End::kBornHere : End::kUnsaved;
}

std::variant<Element, NanPropagation::End> NanPropagation::cause_of(size_t op,
                                                                    const Element& output) {
  if (!seen_[op].ran) return likely_cause(op, output);
  if (inputs_[op].empty() && !reads_of(capture_, capture_.ops[op]).empty())
    return End::kNotRepeated;
  const auto candidates = candidates_of(op);
  const auto is_bad_with = [&](int64_t kept) {
    const auto result = run_with(op, output.view, candidates, kept);
    return result.defined() && !std::isfinite(value_at(result, output.position));
  };
  if (is_bad_with(0)) return End::kBornHere;
  int64_t total = 0;
  for (const auto& group : candidates) total += group.indices.numel();

  // The fewest candidates that are enough, found by doubling and halving. The last of them matters.
  int64_t too_few = 0;
  int64_t enough = 1;
  while (!is_bad_with(enough)) {
    if (enough >= total) return End::kNotRepeated;
    too_few = std::exchange(enough, std::min(4 * enough, total));
  }
  while (enough - too_few > 1) {
    const int64_t middle = std::midpoint(too_few, enough);
    (is_bad_with(middle) ? enough : too_few) = middle;
  }
  return candidate_at(op, candidates, enough - 1);
}

int64_t NanPropagation::count_in_output(size_t op, const Element& output) {
  const auto result = seen_[op].ran ? run_with(op, output.view, {}, 0) : at::Tensor();
  return result.defined() ? elements_like(result, output.value).count_nonzero().item<int64_t>() : 0;
}

int64_t NanPropagation::count_in_input(size_t op, const Element& input) {
  const auto found = std::ranges::find(inputs_[op], input.view, &Inputs::value_type::first);
  return elements_like(found->second, input.value).count_nonzero().item<int64_t>();
}

}  // namespace torchrepro::analysis
