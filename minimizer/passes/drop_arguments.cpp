#include "minimizer/operands.h"
#include "minimizer/passes/passes.h"
#include "replayer/python_runner/reduce_subset.h"
#include "replayer/python_runner/signature.h"

namespace torchrepro::minimizer {
namespace {

bool attempt_edited(Reducer& reducer, Capture candidate) {
  take_snapshots(candidate);
  return reducer.attempt(keep_ops(candidate, {0}));
}

// Drops items from a list of tensors. With `in_lockstep`, every other list of the same length loses
// the same items, as a foreach op requires.
void shorten_list(Reducer& reducer, size_t argument, bool in_lockstep) {
  const Capture before = reducer.best();
  const auto* list = before.ops[0].arguments[argument].as<Value::List>();
  if (list == nullptr || list->size() < 2 || list->back().as<View>() == nullptr) return;
  python_runner::reduce_subset(list->size(), [&](const python_runner::Subset& kept) {
    Capture candidate = before;
    auto& arguments = candidate.ops[0].arguments;
    for (size_t i = 0; i < arguments.size(); ++i) {
      auto* items = arguments[i].as<Value::List>();
      if (items == nullptr || items->size() != list->size() || (i != argument && !in_lockstep))
        continue;
      Value::List shorter;
      for (const size_t item : kept) shorter.push_back((*items)[item]);
      *items = std::move(shorter);
    }
    return !kept.empty() && attempt_edited(reducer, std::move(candidate));
  });
}

}  // namespace

void drop_arguments(Reducer& reducer) {
  if (reducer.best().ops.size() != 1) return;
  for (size_t i = 0; i < reducer.best().ops[0].arguments.size(); ++i) {
    Capture candidate = reducer.best();
    Value& argument = candidate.ops[0].arguments[i];
    if (argument.as<View>() != nullptr &&
        python_runner::signature_of(candidate, candidate.ops[0]).is_optional(i)) {
      argument = {};
      attempt_edited(reducer, std::move(candidate));
    }
    for (const bool in_lockstep : {true, false}) shorten_list(reducer, i, in_lockstep);
  }
}

}  // namespace torchrepro::minimizer
