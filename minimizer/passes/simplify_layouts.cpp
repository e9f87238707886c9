#include "minimizer/operands.h"
#include "minimizer/passes/passes.h"

namespace torchrepro::minimizer {

void simplify_layouts(Reducer& reducer) {
  if (reducer.best().ops.size() == 1 && !is_contiguous_case(reducer.best())) {
    reducer.attempt(made_contiguous(reducer.best()));
  }
}

}  // namespace torchrepro::minimizer
