#include "replayer/analysis/nan/propagation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/assertion.h"
#include "base/sandbox/confine.h"
#include "formats/kernel_launch.h"
#include "pytorch/ops/names.h"

namespace torchrepro::analysis {
namespace {

double value_at(const at::Tensor& tensor, const Shape& position) {
  auto element = tensor;
  for (const int64_t at : position) element = element[at];
  return comparable(element).item<double>();
}

// Kept inputs may use the replay's memory divided by this number. The rest is needed because a
// trial takes several times the size of the op's inputs.
constexpr int64_t kSharesOfMemory = 6;

int64_t size_of(const Inputs& inputs) {
  int64_t bytes = 0;
  for (const auto& [view, values] : inputs) bytes += byte_count(view);
  return bytes;
}

}  // namespace

NanPropagation::NanPropagation(const Capture& capture, size_t last, const ReplayOptions& options,
                               c10::Device target, replayer::Weights weights, bool is_repeat)
    : capture_(capture),
      options_(options),
      target_(target),
      weights_(weights),
      is_repeat_(is_repeat),
      interpreter_(capture, options, Depth::kKnown, target, *this),
      trials_(capture, options, Depth::kKnown, target, *this),
      seen_(capture.ops.size()) {
  interpreter_.run_up_to(last, weights);
}

void NanPropagation::starting(size_t op) {
  const Op& recorded = capture_.ops[op];
  if (operator_of(capture_, recorded).effect == Effect::kView) return;
  auto& memory = interpreter_.memory();
  const auto outputs = writes_of(capture_, recorded);
  // Some arguments of a collective are only output buffers, so its best input decides the
  // certainty.
  const bool collective = ops::is_collective(operator_of(capture_, recorded).name);
  Certainty certainty = collective ? Certainty::kMissing : Certainty::kExact;
  for (const View& view : possible_reads_of(capture_, recorded)) {
    const Certainty own = memory.certainty(view);
    certainty = collective ? std::min(certainty, own) : std::max(certainty, own);
    if (!is_known(own)) continue;
    const bool overwritten = std::ranges::count(outputs, view.storage, &View::storage) > 0;
    pending_inputs_.emplace_back(view,
                                 overwritten ? memory.tensor(view).clone() : memory.tensor(view));
  }
  seen_[op].inputs = certainty;
}

void NanPropagation::make_room_for(int64_t bytes) {
  const int64_t most = sandbox::memory_cap() / kSharesOfMemory;
  for (kept_bytes_ += bytes; kept_bytes_ > most && !inputs_.empty();) {
    const size_t op = inputs_.begin()->first;
    Seen& seen = seen_[op];
    if (seen.first_bad && !is_repeat_) seen.cause_of_first_bad = cause_of(op, *seen.first_bad);
    kept_bytes_ -= size_of(inputs_.extract(op).mapped());
  }
}

void NanPropagation::finished(size_t op) {
  auto inputs = std::exchange(pending_inputs_, {});
  Seen& seen = seen_[op];
  auto& memory = interpreter_.memory();
  for (const View& view : writes_of(capture_, capture_.ops[op])) {
    seen.ran |= is_known(memory.certainty(view));
    if (!seen.first_bad) seen.first_bad = element_of(view, std::nullopt);
  }
  // The outputs of an op that did not run here may have been bad in the job.
  const auto is_bad = [](const auto& input) { return worst_element(input.second).has_value(); };
  seen.met_non_finite = seen.first_bad || (!seen.ran && std::ranges::any_of(inputs, is_bad));
  if (!seen.met_non_finite) return;
  make_room_for(size_of(inputs));
  for (auto& [view, values] : inputs)
    values = values.to(at::kCPU, values.scalar_type(), false, /*copy=*/true).contiguous();
  inputs_[op] = std::move(inputs);
}

void NanPropagation::raised(const replayer::Call& call, const std::string& message) {
  if (is_out_of_memory(kind_of_error(message))) throw std::bad_alloc();
  interpreter_.invalidate_outputs(call.op);
  finished(call.op);
}

const Inputs& NanPropagation::inputs_of(size_t op) {
  if (seen_[op].met_non_finite && !inputs_.contains(op)) {
    inputs_.clear();
    NanPropagation again(capture_, op, options_, target_, weights_, /*is_repeat=*/true);
    again.run_last_op();
    inputs_ = std::move(again.inputs_);
  }
  return inputs_[op];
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

// Lists the non-finite input elements from the likeliest cause to the least likely. NaNs come
// first. -inf comes last, since masks hold it on purpose.
std::vector<NanPropagation::Candidates> NanPropagation::candidates_of(size_t op) {
  std::vector<Candidates> candidates;
  const auto& inputs = inputs_of(op);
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

// Runs the op with all but the first `kept` candidates replaced by a finite value, and returns the
// output. The result is undefined if the op does not run.
at::Tensor NanPropagation::run_with(size_t op, const View& output,
                                    const std::vector<Candidates>& candidates, int64_t kept) {
  auto& memory = trials_.memory();
  auto inputs = inputs_of(op);
  for (const auto& [input, indices] : candidates) {
    const auto replaced = indices.slice(0, std::clamp<int64_t>(kept, 0, indices.numel()));
    kept -= indices.numel();
    if (replaced.numel() == 0) continue;
    auto& values = inputs[input].second;
    const auto wide = values.element_size() == 1 ? values.to(at::kFloat) : values;
    values = wide.flatten().index_fill(0, replaced, kFiniteReplacement).view(values.sizes());
  }
  for (const auto& [view, values] : inputs) memory.store(view, values);
  inputs.clear();
  auto result = trials_.run_again(op) ? memory.tensor(output).cpu() : at::Tensor();
  for_each_view_in_op(capture_.ops[op], [&](const View& view) { memory.release(view.storage); });
  return result;
}

Element NanPropagation::candidate_at(size_t op, const std::vector<Candidates>& candidates,
                                     int64_t place) {
  for (const auto& [input, indices] : candidates) {
    if (place < indices.numel()) {
      const auto& [view, values] = inputs_of(op)[input];
      const Shape position = unravel(indices[place].item<int64_t>(), view.sizes);
      return {view, position, value_at(values, position)};
    }
    place -= indices.numel();
  }
  fail_assertion("the place is that of a candidate");
}

// Guesses the cause for an op that the replay cannot run. The guess is a non-finite input element
// at the same position, or else the first candidate.
std::variant<Element, NanPropagation::End> NanPropagation::likely_cause(size_t op,
                                                                        const Element& output) {
  for (const auto& [view, values] : inputs_of(op)) {
    if (view.sizes != output.view.sizes || !can_be_non_finite(view.dtype)) continue;
    const double value = value_at(values, output.position);
    if (!std::isfinite(value)) return Element{view, output.position, value};
  }
  if (const auto candidates = candidates_of(op); !candidates.empty())
    return candidate_at(op, candidates, 0);
  return is_known(seen_[op].inputs) ? End::kProducedHere : End::kUnsaved;
}

std::variant<Element, NanPropagation::End> NanPropagation::cause_of(size_t op,
                                                                    const Element& output) {
  const Seen& seen = seen_[op];
  if (seen.cause_of_first_bad && seen.first_bad->view == output.view &&
      seen.first_bad->position == output.position) {
    return *seen.cause_of_first_bad;
  }
  if (!seen.ran) return likely_cause(op, output);
  if (inputs_of(op).empty() && !reads_of(capture_, capture_.ops[op]).empty())
    return End::kNotRepeated;
  const auto candidates = candidates_of(op);
  const auto is_bad_with = [&](int64_t kept) {
    const auto result = run_with(op, output.view, candidates, kept);
    return result.defined() && !std::isfinite(value_at(result, output.position));
  };
  if (is_bad_with(0)) return End::kProducedHere;
  int64_t total = 0;
  for (const auto& group : candidates) total += group.indices.numel();

  // Finds the shortest prefix of the candidates that makes the output non-finite, by exponential
  // and then binary search. The last candidate of that prefix is necessary.
  int64_t too_few = 0;
  int64_t enough = 1;
  while (!is_bad_with(enough)) {
    // Triton's interpreter computes some functions more exactly than the job's kernel did.
    if (enough >= total)
      return is_triton_launch(capture_, capture_.ops[op]) ? likely_cause(op, output)
                                                          : End::kNotRepeated;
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
  const auto found = std::ranges::find(inputs_of(op), input.view, &Inputs::value_type::first);
  return elements_like(found->second, input.value).count_nonzero().item<int64_t>();
}

}  // namespace torchrepro::analysis
