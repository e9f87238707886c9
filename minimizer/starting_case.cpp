#include "minimizer/starting_case.h"

#include <algorithm>
#include <cmath>

#include "minimizer/operands.h"
#include "replayer/python_runner/cut.h"
#include "replayer/python_runner/elements.h"

namespace torchrepro::minimizer {
namespace {

std::optional<Case> if_it_fails(Capture single, const ReplayOptions& options) {
  single.ops[0].results.clear();
  const Replay result = replay(single, options);
  if (result.failure() == nullptr) return std::nullopt;
  return Case{std::move(single), *result.failure()};
}

// Replaces an input's NaNs by ones, and its infs too if the op `produced` an inf. The NaN analysis
// has shown that the op's bad value does not come from them, and they would hide that value.
void replace_unrelated_non_finite(Snapshot& snapshot, double produced) {
  const DType dtype = snapshot.view.dtype;
  if (info(dtype).kind != NumberKind::kFloat) return;
  Bytes bytes = snapshot.bytes.read_all();
  const Bytes one = python_runner::element_bytes(dtype, 1);
  for (size_t at = 0; at < bytes.size(); at += one.size()) {
    const auto element = std::span(bytes).subspan(at);
    const double value = std::get<double>(python_runner::read_element(dtype, element));
    if (std::isnan(value) || (std::isinf(value) && std::isinf(produced)))
      std::ranges::copy(one, element.begin());
  }
  snapshot.bytes = Blob(std::move(bytes));
}

// Returns the watches that cover this output of the op, with those on arguments first.
std::vector<Watch> watches_on(const Op& op, const View& output, Watch::Kind kind) {
  std::vector<Watch> watches;
  for (const bool in_argument : {true, false}) {
    const auto& values = in_argument ? op.arguments : op.results;
    for (uint32_t slot = 0; slot < values.size(); ++slot) {
      for_each_view(values[slot], [&](const View& view) {
        if (view == output) watches.push_back({kind, in_argument, slot});
      });
    }
  }
  return watches;
}

// Cuts out the op with the first NaN or inf, and puts a watch on the output that shows it.
std::optional<Case> watch_first_nan(const Capture& capture, size_t index, const NonFinite& found,
                                    const ReplayOptions& options) {
  auto single = python_runner::cut_out(capture, {index}, options, Depth::kKnown);
  if (!single || found.source == NonFinite::Source::kReceived) return std::nullopt;
  Op& op = single->ops[0];
  const bool made = found.source == NonFinite::Source::kMade;
  auto outputs = writes_of(*single, op);
  if (made) {
    outputs = {outputs.at(found.tensor)};
    for (auto& snapshot : op.snapshots) replace_unrelated_non_finite(snapshot, found.value);
  }
  for (const View& output : outputs) {
    for (const Watch& watch :
         watches_on(op, output, made ? Watch::Kind::kMakes : Watch::Kind::kPassesOn)) {
      op.watch = watch;
      if (auto watched = if_it_fails(*single, options)) return watched;
    }
  }
  return std::nullopt;
}

// If the failing op checks a factorization's status, returns that factorization with
// `check_errors=True`, so that it raises the error itself.
std::optional<Case> factorization_that_raises(const Capture& capture, const Failed& failure,
                                              const ReplayOptions& options) {
  const auto operand = operand_of(capture, failure);
  if (!operand || operand->check->rule != ops::Rule::kZero) return std::nullopt;
  for (size_t index = *failure.op; index-- > 0;) {
    const Op& op = capture.ops[index];
    if (std::ranges::count(writes_of(capture, op), operand->view.storage, &View::storage) == 0)
      continue;
    const auto flag = find_parameter(operator_of(capture, op), "check_errors");
    auto single =
        flag ? python_runner::cut_out(capture, {index}, options, Depth::kKnown) : std::nullopt;
    if (!single) break;
    single->ops[0].arguments[*flag] = {true};
    single->ops[0].ending = Ending::kRaised;
    single->ops[0].error = failure.message;
    return if_it_fails(std::move(*single), options);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Case> starting_case(const Capture& capture, const Failed& failure,
                                  const ReplayOptions& options) {
  if (failure.op && failure.non_finite &&
      capture.ops[*failure.op].watch.kind == Watch::Kind::kNone) {
    return watch_first_nan(capture, *failure.op, *failure.non_finite, options);
  }
  auto checked = factorization_that_raises(capture, failure, options);
  return checked ? checked : Case{capture, failure};
}

}  // namespace torchrepro::minimizer
