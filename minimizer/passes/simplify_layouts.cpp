#include "minimizer/operands.h"
#include "minimizer/passes/passes.h"

namespace torchrepro::minimizer {

void simplify_layouts(Reducer& reducer) {
  if (reducer.best().ops.size() == 1 && !is_plain(reducer.best())) {
    reducer.attempt(made_plain(reducer.best()));
  }
}

}  // namespace torchrepro::minimizer
