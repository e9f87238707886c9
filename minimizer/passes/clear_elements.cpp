#include <algorithm>

#include "minimizer/operands.h"
#include "minimizer/passes/passes.h"
#include "replayer/python_runner/elements.h"
#include "replayer/python_runner/reduce_subset.h"

namespace torchrepro::minimizer {
namespace {

// If every value matters, the search takes about two tries for each. In a larger tensor, runs of
// elements are therefore replaced together, so that there are at most this many runs.
constexpr size_t kMaxElementRuns = 256;

// Sets as many elements of one snapshot to `value` as the failure allows.
void replace_elements(Reducer& reducer, size_t op, size_t index, int value) {
  const Capture before = reducer.best();
  const Snapshot& snapshot = before.ops[op].snapshots[index];
  if (python_runner::fill_of(snapshot)) return;
  const Bytes real = python_runner::elements_of(snapshot);
  const Bytes zero = python_runner::element_bytes(snapshot.view.dtype, 0);
  const Bytes one = python_runner::element_bytes(snapshot.view.dtype, 1);
  const auto item = std::ssize(zero);

  std::vector<int64_t> offsets;  // The byte offsets of the elements other than 0 and 1.
  for (int64_t at = 0; at < std::ssize(real); at += item) {
    const auto element = std::span(real).subspan(at, item);
    if (!std::ranges::equal(element, zero) && !std::ranges::equal(element, one))
      offsets.push_back(at);
  }
  const size_t run = offsets.size() / kMaxElementRuns + 1;
  python_runner::reduce_subset(
      (offsets.size() + run - 1) / run, [&](const python_runner::Subset& kept) {
        Bytes bytes = real;
        for (size_t i = 0; i < offsets.size(); ++i) {
          if (!std::ranges::binary_search(kept, i / run))
            std::ranges::copy(value == 0 ? zero : one, bytes.begin() + offsets[i]);
        }
        Capture candidate = before;
        candidate.ops[op].snapshots[index].bytes = Blob(std::move(bytes));
        return reducer.attempt(std::move(candidate));
      });
}

}  // namespace

void clear_elements(Reducer& reducer) {
  for (size_t op = 0; op < reducer.best().ops.size(); ++op) {
    for (size_t index = 0; index < reducer.best().ops[op].snapshots.size(); ++index) {
      for (const int value : {0, 1}) replace_elements(reducer, op, index, value);
    }
  }
}

}  // namespace torchrepro::minimizer
