#include "minimizer/operands.h"
#include "minimizer/passes/passes.h"

namespace torchrepro::minimizer {

void fill_tensors(Reducer& reducer) {
  for (size_t op = 0; op < reducer.best().ops.size(); ++op) {
    for (size_t i = 0; i < reducer.best().ops[op].snapshots.size(); ++i) {
      for (const int value : {0, 1}) {
        if (python_runner::fill_of(reducer.best().ops[op].snapshots[i])) break;
        Capture candidate = reducer.best();
        auto& snapshot = candidate.ops[op].snapshots[i];
        snapshot = python_runner::filled(snapshot.view, value);
        reducer.attempt(std::move(candidate));
      }
    }
  }
}

}  // namespace torchrepro::minimizer
