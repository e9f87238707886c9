#include "recorder/loss_watch.h"

#include <algorithm>

namespace torchrepro::recorder {
namespace {

using Role = ops::LossRole;
using AlarmPlace = journal::Alarm::Place;

// A step that accumulates its gradients over more batches than this is not kept whole.
constexpr uint64_t kMostWindowsInStep = 16;

// Of lines that make a loss, and of layers that come last.
constexpr size_t kMostRemembered = 8;

// A loop that computes more losses in one window has the earlier ones judged meanwhile.
constexpr size_t kMostReplaceable = 256;

bool is_readable(const Use& use) {
  const c10::TensorImpl& tensor = *use.tensor;
  return c10::isFloatingType(tensor.dtype().toScalarType()) && tensor.itemsize() > 1 &&
         tensor.numel() > 0 && tensor.is_contiguous() &&
         std::cmp_less_equal(use.bytes.end, use.tracked->impl().nbytes());
}

template <typename Element>
double worst_of(std::span<const std::byte> bytes) {
  Element element{};
  for (size_t at = 0; at < bytes.size(); at += sizeof element) {
    std::memcpy(static_cast<void*>(&element), &bytes[at], sizeof element);
    if (!std::isfinite(static_cast<double>(element))) break;
  }
  return element;
}

// The first element that is not finite, or else the last.
double worst_of(std::span<const std::byte> bytes, c10::ScalarType dtype) {
  switch (dtype) {
    case c10::kHalf: return worst_of<c10::Half>(bytes);
    case c10::kBFloat16: return worst_of<c10::BFloat16>(bytes);
    case c10::kDouble: return worst_of<double>(bytes);
    default: return worst_of<float>(bytes);
  }
}

const Use* use_of(const std::vector<Use>& uses, std::optional<size_t> argument) {
  const auto found = std::ranges::find(uses, argument.value_or(SIZE_MAX), &Use::slot);
  return found != uses.end() && is_readable(*found) ? &*found : nullptr;
}

template <typename Item>
void remember(std::vector<Item>& items, const Item& item) {
  if (std::ranges::count(items, item) > 0) return;
  if (items.size() == kMostRemembered) items.erase(items.begin());
  items.push_back(item);
}

}  // namespace

Probe LossWatch::describe(Probe::Kind kind, const OpenOp& open, uint32_t argument) const {
  // A NaN that is born in backward or in the optimizer shows in the next step.
  const uint64_t window = windows_.current();
  const uint64_t step_before = state_.last_step_began != 0 ? state_.last_step_began : window;
  return {.kind = kind,
          .place = {open.serial, argument},
          .window = window,
          .first_window = std::min(window - 1, step_before),
          .step = state_.steps,
          .frame = open.frame,
          .thread = open.thread,
          .learning_rate = state_.learning_rate,
          .batch = operands_.last_batch()};
}

LossWatch::Pending* LossWatch::read(Probe probe, const Use& use, const OpenOp& open) {
  if (!judge_.wants(probe.kind)) return nullptr;
  const c10::ScalarType dtype = use.tensor->dtype().toScalarType();
  const bool needed =
      probe.kind != Probe::Kind::kEvaluatedLoss && probe.kind != Probe::Kind::kStatistics;
  std::span<const std::byte> bytes;
  if (use.tensor->is_cpu()) {
    const Range range = use.bytes;
    probe.value = worst_of({use.tracked->data + range.begin, use.tracked->data + range.end}, dtype);
  } else if (const Pending* same = find_evaluated(use)) {
    probe.value = same->probe.value;
    bytes = same->bytes;
  } else {
    bytes = saver_.probe(open.serial, use, needed);
    if (bytes.empty()) return nullptr;
  }
  state_.has_loss |=
      probe.kind == Probe::Kind::kTrainedLoss || probe.kind == Probe::Kind::kEvaluatedLoss;
  state_.pending.push_back(
      {std::move(probe), bytes, dtype, use.tracked->version(), use.tensor->storage_offset()});
  return &state_.pending.back();
}

// Among the losses that may yet be replaced, the one that this tensor still holds.
LossWatch::Pending* LossWatch::find_evaluated(const Use& use) {
  const auto found = std::ranges::find_if(state_.pending, [&](const Pending& one) {
    return !one.is_final && one.version.storage == use.tracked->id &&
           one.version.writes == use.tracked->writes && one.offset == use.tensor->storage_offset();
  });
  return found != state_.pending.end() && use.tensor->numel() == 1 ? &*found : nullptr;
}

void LossWatch::begin_backward(const Use& loss, const OpenOp& open) {
  // The same line may compute the loss of an evaluation, or one that the job then skips.
  if (const uint64_t line = stacks_.line_of(loss.tracked->made_at); line != 0)
    remember(state_.loss_makers, {loss.tracked->made_by, line});
  read(describe(Probe::Kind::kTrainedLoss, open, loss.slot), loss, open);
  for (Pending& one : state_.pending) {
    one.replaced |= !one.is_final && one.in_training;
    one.is_final = true;
  }
  if (state_.step_began == 0) state_.step_began = windows_.current();
  state_.builds_graph = false;
  operands_.forget_batch();
}

void LossWatch::look_at_arguments(const TappedOp& op, Arguments arguments,
                                  const std::vector<Use>& uses, OpenOp& open) {
  const auto& [role, argument, second] = op.loss;
  if (role == Role::kReplaces) {
    for (const Use& use : uses) {
      const bool may_be_loss = use.tensor->numel() == 1 && argument.value_or(use.slot) == use.slot;
      if (const Pending* loss = may_be_loss ? find_evaluated(use) : nullptr)
        open.replaced_loss = loss->probe.place.op;
    }
    return;
  }
  const Use* use = use_of(uses, argument);
  if (role == Role::kUnscales) {
    judge_.note_scaler();
    state_.gradients = describe(Probe::Kind::kSkipped, open, argument.value_or(0));
  } else if (use == nullptr) {
    return;
  } else if (role == Role::kStartsBackward) {
    if (use->tensor->numel() == 1 && use->tensor->requires_grad() && !open.in_backward && second &&
        !is_none(arguments[*second])) {
      begin_backward(*use, open);
    }
  } else if (role == Role::kUpdatesStatistics) {
    if (second && is_off(arguments[*second])) return;
    state_.last_normalization = open.frame;
    // A NaN in any layer reaches the last, so one copy from a device is enough.
    if (use->tensor->is_cpu() || std::ranges::count(state_.final_normalizations, open.frame) > 0)
      open.statistics = *use;
  } else if (const Use* skipped = use_of(uses, second); role == Role::kUpdatesScale && skipped) {
    judge_.note_scaler();
    Probe step =
        std::exchange(state_.gradients, std::nullopt).value_or(Probe{Probe::Kind::kSkipped});
    if (step.window != windows_.current()) step.place = {};
    step.window = windows_.current();
    step.first_window =
        std::min(step.window, state_.step_began != 0 ? state_.step_began : step.window);
    read(std::move(step), *skipped, open);
    read(describe(Probe::Kind::kScale, open, 0), *use, open);
    state_.step_began = 0;
  }
}

void LossWatch::look_at_results(const TappedOp& op, const std::vector<Use>& results,
                                const OpenOp& open) {
  // Only once the op has ended, since an alarm's events stop where it is raised.
  if (const Role role = op.loss.role;
      role == Role::kStartsBackward || role == Role::kUpdatesScale || role == Role::kReadsValue) {
    return poll();
  }
  if (const auto& variance = open.statistics) {
    read(describe(Probe::Kind::kStatistics, open, variance->slot), *variance, open);
    return;
  }
  if (open.in_backward || open.in_optimizer || results.empty() || results[0].slot != 0 ||
      results[0].tensor->dim() != 0 || !is_readable(results[0])) {
    return;
  }
  if (op.loss.role != Role::kComputes && open.replaced_loss == 0 &&
      std::ranges::count(state_.loss_makers, std::pair(op.id, stacks_.line_of(open.frame))) == 0) {
    return;
  }
  for (Pending& one : state_.pending) {
    if (!one.is_final && one.probe.place.op == open.replaced_loss)
      one.replaced = one.is_final = true;
  }
  if (Pending* loss = read(describe(Probe::Kind::kEvaluatedLoss, open, AlarmPlace::kResult),
                           results[0], open)) {
    loss->in_training = state_.builds_graph;
    loss->is_final = false;
  }
  if (state_.pending.size() <= kMostReplaceable) return;
  Pending& early = state_.pending[state_.pending.size() - kMostReplaceable - 1];
  early.replaced |= !early.is_final && early.in_training;
  early.is_final = true;
  poll();
}

void LossWatch::poll(uint64_t passed, bool is_final) {
  auto& pending = state_.pending;
  for (; !pending.empty(); pending.pop_front()) {
    Pending& first = pending.front();
    judge_.note_progress(first.probe.window, first.probe.step);
    if (first.replaced) continue;
    const bool landed = first.probe.window <= passed || journal::is_overwritten(first.bytes);
    if (!landed || (!first.is_final && !is_final)) return;
    if (!first.bytes.empty()) first.probe.value = worst_of(first.bytes, first.dtype);
    judge_.judge(first.probe);
  }
  judge_.note_progress(windows_.last() + (windows_.current() == 0 ? 1 : 0), state_.steps);
}

void LossWatch::note_learning_rate(double rate) {
  state_.learning_rate = rate;
  judge_.history().set_learning_rate(state_.steps, rate);
  for (auto one = state_.pending.rbegin();
       one != state_.pending.rend() && one->probe.step == state_.steps; ++one) {
    one->probe.learning_rate = rate;
  }
}

void LossWatch::note_step(int64_t steps) {
  state_.steps = steps;
  // Of several optimizers that follow one backward pass, any may make a NaN.
  if (state_.step_began != 0) state_.last_step_began = std::exchange(state_.step_began, 0);
  state_.has_loss = false;
}

uint64_t LossWatch::end_window(uint64_t passed) {
  // Once a step has had a loss, that loss's probe says what is needed of the step before.
  if (state_.has_loss) state_.last_step_began = 0;
  for (auto one = state_.pending.rbegin();
       one != state_.pending.rend() && one->probe.window == windows_.last(); ++one) {
    one->is_final = true;
  }
  poll(passed, /*is_final=*/false);
  judge_.free_alarms(/*all=*/false);
  state_.builds_graph = false;
  if (const auto last = std::exchange(state_.last_normalization, std::nullopt))
    remember(state_.final_normalizations, *last);

  uint64_t wanted = state_.pending.empty() ? UINT64_MAX : state_.pending.front().probe.first_window;
  for (const uint64_t began : {state_.step_began, state_.last_step_began}) {
    if (began != 0 && windows_.last() < began + kMostWindowsInStep &&
        judge_.wants(Probe::Kind::kTrainedLoss)) {
      wanted = std::min(wanted, began);
    }
  }
  return wanted;
}

bool LossWatch::awaits_device() const {
  return std::ranges::any_of(state_.pending, [](const Pending& one) {
    return !one.replaced && !journal::is_overwritten(one.bytes);
  });
}

void LossWatch::finish() {
  poll(0, /*is_final=*/true);
  judge_.finish(windows_.last());
}

void LossWatch::restart(std::optional<LossJudge> judge, int64_t steps) {
  judge_.free_alarms(/*all=*/true);
  if (judge) judge_ = std::move(*judge);
  state_ = {.steps = steps};
  operands_.forget_batch();
}

}  // namespace torchrepro::recorder
