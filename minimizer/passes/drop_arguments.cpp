#include "minimizer/cut.h"
#include "minimizer/operands.h"
#include "minimizer/passes/passes.h"
#include "minimizer/signature.h"

namespace torchrepro::minimizer {
namespace {

bool attempt_with(Reducer& reducer, Capture candidate, size_t argument, Value value) {
  candidate.ops[0].arguments[argument] = std::move(value);
  take_snapshots(candidate);
  return reducer.attempt(keep_ops(candidate, {0}));
}

}  // namespace

void drop_arguments(Reducer& reducer) {
  if (reducer.best().ops.size() != 1) return;
  for (size_t i = 0; i < reducer.best().ops[0].arguments.size(); ++i) {
    const Capture before = reducer.best();
    const Value& argument = before.ops[0].arguments[i];
    if (argument.as<View>() != nullptr && signature_of(before, before.ops[0]).is_optional(i)) {
      attempt_with(reducer, before, i, {});
    }
    const auto* list = argument.as<Value::List>();
    if (list == nullptr || list->size() < 2 || list->back().as<View>() == nullptr) continue;
    reduce_subset(list->size(), [&](const Subset& kept) {
      Value::List shorter;
      for (const size_t item : kept) shorter.push_back((*list)[item]);
      return !kept.empty() && attempt_with(reducer, before, i, {std::move(shorter)});
    });
  }
}

}  // namespace torchrepro::minimizer
