// Finds the lines behind autograd's errors, from the node that the process has found to fail.

#include <algorithm>
#include <ranges>
#include <set>

#include "pytorch/ops/names.h"
#include "recorder/collector/causes/causes.h"

namespace torchrepro::collector {
namespace {

using How = NoGradient::Cut::How;

constexpr size_t kMostCuts = 3;

bool makes_node(const Op& op) { return op.node != 0 && op.phase != Phase::kBackward; }

template <typename Wanted>
std::optional<size_t> last_op_before(const Capture& capture, size_t end, const Wanted& wanted) {
  while (end-- > 0) {
    if (wanted(capture.ops[end])) return end;
  }
  return std::nullopt;
}

std::optional<Place> place_at(const Capture& capture, std::optional<size_t> op) {
  return op ? std::optional(place_of(capture, capture.ops[*op])) : std::nullopt;
}

std::optional<size_t> op_of_node(const Capture& capture, uint64_t node,
                                 bool follows_its_op = false) {
  // Such an op has made its own node, and autograd may have made one more for the view since.
  constexpr uint64_t kMostNodesBetween = 2;
  return last_op_before(capture, capture.ops.size(), [&](const Op& op) {
    if (!makes_node(op)) return false;
    return follows_its_op ? op.node < node && node - op.node <= kMostNodesBetween &&
                                operator_of(capture, op).effect != Effect::kView
                          : op.node == node;
  });
}

bool writes_storage(const Capture& capture, const Op& op, uint32_t storage) {
  return std::ranges::count(writes_of(capture, op), storage, &View::storage) > 0;
}

ChangedInPlace find_change_in_place(const Capture& capture, const journal::AutogradClue& clue) {
  ChangedInPlace found{.needed_by_op = op_of_node(capture, clue.node)};
  if (const auto storage = storage_with_id(capture, clue.storage)) {
    const auto changes_it = [&](const Op& op) {
      bool is_argument = false;
      for_each_view(op.arguments,
                    [&](const View& view) { is_argument |= view.storage == *storage; });
      return is_argument && writes_storage(capture, op, *storage);
    };
    // The first change after the tensor was saved is enough to cause the error.
    const auto later =
        std::span(capture.ops).subspan(found.needed_by_op ? *found.needed_by_op + 1 : 0);
    if (const auto first = std::ranges::find_if(later, changes_it); first != later.end())
      found.changed_by_op = found.needed_by_op
                                ? &*first - capture.ops.data()
                                : last_op_before(capture, capture.ops.size(), changes_it);
  }
  found.needed_by = place_at(capture, found.needed_by_op);
  found.changed_by = place_at(capture, found.changed_by_op);
  found.is_changed_by_optimizer =
      found.changed_by_op && capture.ops[*found.changed_by_op].phase == Phase::kOptimizer;
  return found;
}

SecondBackward find_second_backward(const Capture& capture, const journal::AutogradClue& clue) {
  SecondBackward found{place_at(capture, op_of_node(capture, clue.node))};
  const auto freeing = last_op_before(capture, capture.ops.size(), [&](const Op& op) {
    return op.phase == Phase::kBackward && op.node == clue.node;
  });
  if (!freeing) return found;
  // A device's backward ops have no Python frames, unlike the op that makes the first gradient.
  const auto call = last_op_before(capture, *freeing, [](const Op& op) {
    return op.phase != Phase::kBackward && !op.on_other_thread;
  });
  if (call) found.freed_by = {capture.ops[*call].frame, capture.ops[*freeing].step};
  for (const auto& [node, follows_its_op] : clue.path_to_loss) {
    const auto op = op_of_node(capture, node, follows_its_op);
    if (!op || *op < *freeing) continue;
    found.carried_by = place_at(capture, op);
    break;
  }
  return found;
}

// Walks back from a loss that has no gradient, to the values that still had one.
class CutSearch {
 public:
  explicit CutSearch(const Capture& capture) : capture_(capture) {
    for (size_t index = 0; index < capture.ops.size(); ++index) {
      const Op& op = capture.ops[index];
      if (op.step != capture.ops.back().step || !makes_node(op)) continue;
      for_each_write(capture, op,
                     [&](const View& view) { has_graph_from_.emplace(view.storage, index); });
    }
  }

  std::vector<NoGradient::Cut> run(uint32_t loss) && {
    follow(loss, capture_.ops.size());
    std::optional<size_t> made_from_numbers;
    for (size_t index = capture_.ops.size(); index-- > 0;) {
      const Op& op = capture_.ops[index];
      if (op.step != capture_.ops.back().step) break;
      const auto is_behind = [&](const View& view) { return behind_.contains(view.storage); };
      if (ops::wraps_python_data(operator_of(capture_, op).name)) {
        for_each_view(op.results, [&](const View& view) {
          if (is_behind(view) && !made_from_numbers) made_from_numbers = index;
        });
      }
      if (makes_node(op) || std::ranges::none_of(writes_of(capture_, op), is_behind)) continue;
      for (const View& view : reads_of(capture_, op)) follow(view.storage, index);
    }
    if (cuts_.empty() && made_from_numbers && !has_graph_from_.empty())
      add(How::kRebuilt, *made_from_numbers);
    if (first_with_grad_off_) add(How::kGradOff, *first_with_grad_off_);
    // A job rarely means to end a path with an op that has no gradient.
    std::ranges::stable_partition(
        cuts_, [](const NoGradient::Cut& cut) { return cut.how == How::kNotDifferentiable; });
    return std::move(cuts_);
  }

 private:
  void add(How how, size_t index) {
    const Place place = place_of(capture_, capture_.ops[index]);
    const auto is_same = [&](const NoGradient::Cut& cut) { return cut.at.frame == place.frame; };
    if (cuts_.size() < kMostCuts && std::ranges::none_of(cuts_, is_same))
      cuts_.push_back({how, place});
  }

  // `reader` is the op that reads the storage, and whose result has no graph. For the loss itself,
  // it is the end of the trace.
  void follow(uint32_t storage, size_t reader) {
    const auto made = has_graph_from_.find(storage);
    const bool had_graph = made != has_graph_from_.end() && made->second < reader;
    if (!had_graph && !capture_.storages[storage].weight) {
      behind_.insert(storage);
      return;
    }
    const Op* op = reader < capture_.ops.size() ? &capture_.ops[reader] : nullptr;
    if (op != nullptr && (op->settings & kGradEnabled) == 0) {
      first_with_grad_off_ = reader;
      return;
    }
    const auto detach = last_op_before(capture_, reader, [&](const Op& one) {
      const View* input = one.arguments.empty() ? nullptr : one.arguments[0].as<View>();
      return ops::is_detach(operator_of(capture_, one).name) && one.phase == Phase::kForward &&
             one.step == capture_.ops.back().step && input != nullptr && input->storage == storage;
    });
    const auto is_real = [](const View& view) { return !is_discrete(view.dtype); };
    if (op != nullptr && std::ranges::none_of(writes_of(capture_, *op), is_real)) {
      add(How::kNotDifferentiable, reader);
    } else if (detach || op != nullptr) {
      add(How::kDetached, detach.value_or(reader));
    }
  }

  const Capture& capture_;
  std::map<uint32_t, size_t> has_graph_from_;  // The first op that gave each storage a graph.
  std::set<uint32_t> behind_;  // The storages without a graph that lead to the loss.
  std::optional<size_t> first_with_grad_off_;
  std::vector<NoGradient::Cut> cuts_;
};

NoGradient find_missing_gradient(const Capture& capture, const journal::Clues& clues) {
  NoGradient found;
  if (const auto loss = storage_with_id(capture, clues.autograd.storage))
    found.cuts = CutSearch(capture).run(*loss);
  const auto has_graph = [&](const Op& op) {
    return op.step == capture.ops.back().step && op.phase == Phase::kForward && makes_node(op);
  };
  const auto frozen_at = clues.first<NoGradient>().frozen_at;
  found.has_no_trainable_weight =
      found.cuts.empty() && frozen_at && std::ranges::none_of(capture.ops, has_graph);
  if (found.has_no_trainable_weight) found.frozen_at = frozen_at;
  return found;
}

}  // namespace

std::optional<Cause> find_autograd_cause(const Capture& capture, const journal::Clues& clues) {
  if (capture.ops.empty()) return std::nullopt;
  if (clues.autograd.error == TrainingError::kChangedInPlace) {
    const auto found = find_change_in_place(capture, clues.autograd);
    return found.needed_by || found.changed_by ? std::optional<Cause>(found) : std::nullopt;
  }
  if (clues.autograd.error == TrainingError::kSecondBackward) {
    const auto found = find_second_backward(capture, clues.autograd);
    return found.freed_op || found.freed_by ? std::optional<Cause>(found) : std::nullopt;
  }
  const auto found = find_missing_gradient(capture, clues);
  return !found.cuts.empty() || found.has_no_trainable_weight ? std::optional<Cause>(found)
                                                              : std::nullopt;
}

}  // namespace torchrepro::collector
