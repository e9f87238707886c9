#include "recorder/triggers/loss_watch.h"

#include <algorithm>

#include "recorder/snapshots/weights.h"

namespace torchrepro::recorder {
namespace {

using Role = ops::LossRole;
using Handling = LossReading::Handling;
using TensorRef = journal::CaptureRequest::TensorRef;

// A step that accumulates its gradients over more batches than this is not retained whole.
constexpr uint64_t kMostWindowsInStep = 256;

// Bounds each list of loss makers, trained losses and final normalizations.
constexpr size_t kMostRemembered = 8;

// If a loop computes more losses than this in one window, the earlier losses are judged meanwhile.
constexpr size_t kMostReplaceable = 256;

// A constant is taken for a loss scale if it is a power of two and at least this large. Dynamic
// scales begin at 128 or more. A smaller constant is more often a loss's weight or a count of
// ranks.
constexpr double kLeastLossScale = 128;

bool looks_like_loss_scale(double constant) {
  int exponent = 0;
  return constant >= kLeastLossScale && std::frexp(constant, &exponent) == 0.5;
}

// Returns the Python number in `x * 2`, which reaches an op as a tensor, or 0 for any other
// argument.
double constant_in(const Argument& argument) {
  const auto* const* tensor = std::get_if<const at::Tensor*>(&argument);
  if (tensor == nullptr || !(*tensor)->unsafeGetTensorImpl()->is_wrapped_number()) return 0;
  const void* data = (*tensor)->const_data_ptr();
  switch ((*tensor)->scalar_type()) {
    case c10::kDouble: return *static_cast<const double*>(data);
    case c10::kLong: return static_cast<double>(*static_cast<const int64_t*>(data));
    default: return 0;
  }
}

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

// Returns the first element that is not finite, or else the last element.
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

// Returns whether this argument is a weight that the op casts, or applies to a tensor of another
// shape. A moving average of the weights, which many jobs update after each step, does neither.
bool runs_model(const HookedOp& op, const std::vector<Use>& uses, const Use& use) {
  const auto has_other_shape = [&](const Use& other) {
    return other.tensor->sizes() != use.tensor->sizes() && !is_or_was_weight(*other.tensor);
  };
  return !op.has_writes && is_or_was_weight(*use.tensor) &&
         (op.copied || std::ranges::any_of(uses, has_other_shape));
}

template <typename Item>
void remember(std::vector<Item>& items, const Item& item) {
  if (std::ranges::count(items, item) > 0) return;
  if (items.size() == kMostRemembered) items.erase(items.begin());
  items.push_back(item);
}

}  // namespace

LossReading LossWatch::describe(LossReading::Kind kind, const OpenOp& open,
                                uint32_t argument) const {
  // A NaN that the backward pass or the optimizer produces shows only in the next step.
  const uint64_t window = windows_.current();
  const uint64_t step_before = state_.last_step_began != 0 ? state_.last_step_began : window;
  return {.kind = kind,
          .tensor = {open.serial, argument},
          .window = window,
          .first_window = std::min(window - 1, step_before),
          .step = state_.steps,
          .frame = open.frame,
          .thread = open.thread,
          .learning_rate = state_.learning_rate,
          .batch = operands_.last_batch(),
          .in_large_model = saver_.runs_large_model()};
}

LossWatch::Scalar LossWatch::scalar_of(const Use& use) {
  return {use.tracked->id, use.tracked->writes, use.tensor->storage_offset()};
}

bool LossWatch::has_read(const Tracked& tracked, int64_t offset) const {
  return std::ranges::count(state_.trained, Scalar{tracked.id, tracked.writes, offset}) > 0;
}

std::optional<LossWatch::ValueSource> LossWatch::start_reading(const Use& use, const OpenOp& open,
                                                               bool needed) {
  const c10::ScalarType dtype = use.tensor->dtype().toScalarType();
  if (use.tensor->is_cpu()) {
    const std::byte* data = use.tracked->data;
    return ValueSource{worst_of({data + use.bytes.begin, data + use.bytes.end}, dtype)};
  }
  if (const Pending* same = find_evaluated(use)) return same->source;
  const auto bytes = saver_.copy_for_reading(open.serial, use, needed);
  return bytes.empty() ? std::nullopt : std::optional(ValueSource{0, bytes, dtype});
}

LossWatch::Pending* LossWatch::read(LossReading reading, const Use& use, const OpenOp& open,
                                    std::optional<ValueSource> source) {
  using enum LossReading::Kind;
  if (!judge_.wants(reading.kind)) return nullptr;
  if (!source)
    source =
        start_reading(use, open, reading.kind != kEvaluatedLoss && reading.kind != kStatistics);
  if (!source) return nullptr;
  state_.has_loss |= reading.kind == kTrainedLoss || reading.kind == kEvaluatedLoss;
  state_.pending.push_back({std::move(reading), *source, scalar_of(use)});
  return &state_.pending.back();
}

// Returns the pending loss that this tensor still holds, if a backward pass may yet begin at it.
LossWatch::Pending* LossWatch::find_evaluated(const Use& use) {
  const auto found = std::ranges::find_if(state_.pending, [&](const Pending& one) {
    return !one.is_final && one.scalar == scalar_of(use);
  });
  return found != state_.pending.end() && use.tensor->numel() == 1 ? &*found : nullptr;
}

void LossWatch::begin_backward(const Use& loss, const OpenOp& open) {
  // The same line may later compute the loss of an evaluation, or a loss that the job skips.
  if (const uint64_t line = stacks_.line_of(loss.tracked->made_at); line != 0)
    remember(state_.loss_makers, {loss.tracked->made_by, line});
  remember(state_.trained, scalar_of(loss));

  // A loss is judged before its product with a constant, because a finite loss is no failure even
  // if the product overflows.
  Scaled scaled = std::exchange(state_.scaled, std::nullopt).value_or(Scaled());
  if (scaled.product != scalar_of(loss)) scaled = {};
  if (uses_float16_ && looks_like_loss_scale(scaled.constant)) scaling_frame_ = scaled.frame;
  const bool is_scale = scaled.constant != 1 && scaling_frame_ == scaled.frame;
  if (is_scale) judge_.note_own_scaler();
  if (Pending* trained = read(describe(LossReading::Kind::kTrainedLoss, open, loss.slot), loss,
                              open, scaled.unscaled)) {
    trained->source.factor =
        (scaled.unscaled ? scaled.constant : 1) / (is_scale ? scaled.constant : 1);
  }
  for (Pending& one : state_.pending) {
    one.replaced |= !one.is_final && one.reading.in_training;
    one.is_final = true;
  }
  if (state_.step_began == 0) state_.step_began = windows_.current();
  state_.builds_graph = false;
  state_.only_metrics_follow = true;
  operands_.forget_batch();
}

// Notes the product of a scalar and a constant. The scalar is read before the op runs, because the
// op may multiply it in place.
void LossWatch::note_product(const Use& use, const Argument& other, OpenOp& open) {
  if (!open.builds_graph || use.tensor->numel() != 1) return;
  const double constant = constant_in(other);
  if (constant <= 1 || !std::isfinite(constant)) return;
  state_.scaled = {.constant = constant, .frame = open.frame};
  if (use.tensor->dtype() == c10::kHalf)
    state_.scaled->unscaled = start_reading(use, open, /*needed=*/true);
  open.scales_loss = true;
}

// Notes what the job has done with these losses. Returns whether any of them was still undecided.
bool LossWatch::settle_evaluated(LossRange losses, Handling handling) {
  bool found = losses.contains(judge_.undecided_evaluation());
  if (found) judge_.note_handling(handling);
  for (Pending& one : state_.pending) {
    if (one.reading.kind != LossReading::Kind::kEvaluatedLoss || one.replaced ||
        !losses.contains(one.reading.tensor.op)) {
      continue;
    }
    found = true;
    one.reading.handling = std::max(one.reading.handling, handling);
    if (handling == Handling::kReplaced) one.replaced = one.is_final = true;
  }
  return found;
}

void LossWatch::follow_arguments(const HookedOp& op, const std::vector<Use>& uses, OpenOp& open) {
  if (op.effect == Effect::kView || op.effect == Effect::kAllocate) return;
  LossRange replaced;
  for (const Use& use : uses) {
    if (state_.only_metrics_follow && runs_model(op, uses, use)) state_.only_metrics_follow = false;
    if (!state_.follows_losses) continue;
    open.losses.add(use.tracked->losses);
    if (op.loss.argument.value_or(use.slot) == use.slot) replaced.add(use.tracked->losses);
  }
  if (replaced.empty()) return;
  open.losses.compared |= op.loss.role == Role::kCompares;
  if (op.loss.role == Role::kReplaces && !open.losses.compared)
    open.replaces_loss = settle_evaluated(replaced, Handling::kReplaced);
  if (op.loss.role == Role::kReadsValue && is_readable(uses[0]))
    settle_evaluated(replaced, Handling::kUsed);
  if (op.loss.role == Role::kReadsValue && uses[0].tensor->dtype() == c10::kBool &&
      !replaced.compared)
    settle_evaluated(replaced, Handling::kTested);
}

void LossWatch::inspect_arguments(const HookedOp& op, Arguments arguments,
                                  const std::vector<Use>& uses, OpenOp& open) {
  const auto& [role, argument, second] = op.loss;
  if (role == Role::kComputes)
    open.averages_nothing = !uses.empty() && uses[0].tensor->numel() == 0;
  const bool is_arithmetic = role == Role::kScales || role == Role::kDivides;
  if (role == Role::kReplaces || (is_arithmetic && (uses.empty() || uses[0].tensor->numel() != 1)))
    return;
  const Use* use = use_of(uses, argument);
  if (role == Role::kUnscales) {
    judge_.note_scaler();
    state_.gradients = describe(LossReading::Kind::kSkipped, open, argument.value_or(0));
  } else if (use == nullptr) {
    return;
  } else if (role == Role::kScales) {
    if (second) note_product(*use, arguments[*second], open);
  } else if (role == Role::kDivides) {
    // With gradient accumulation, a scaled loss is still divided by the number of batches.
    open.scales_loss = state_.scaled && state_.scaled->product == scalar_of(*use);
    Pending* sum = uses.back().tensor->dim() == 0 ? find_evaluated(*use) : nullptr;
    if (sum != nullptr) open.replaces_loss = sum->replaced = sum->is_final = true;
  } else if (role == Role::kStartsBackward) {
    const bool is_root = !second || (use->tensor->requires_grad() && !is_none(arguments[*second]));
    if (is_root && use->tensor->numel() == 1 && !open.in_backward) begin_backward(*use, open);
  } else if (role == Role::kUpdatesStatistics) {
    if (second && is_off(arguments[*second])) return;
    state_.last_normalization = open.frame;
    // A NaN in any layer reaches the last layer, so one copy from a device is enough.
    if (use->tensor->is_cpu() || std::ranges::count(state_.final_normalizations, open.frame) > 0)
      open.statistics = *use;
  } else if (const Use* skipped = use_of(uses, second); role == Role::kUpdatesScale && skipped) {
    judge_.note_scaler();
    LossReading step = std::exchange(state_.gradients, std::nullopt)
                           .value_or(LossReading{LossReading::Kind::kSkipped});
    if (step.window != windows_.current()) step.tensor = {};
    step.window = windows_.current();
    step.first_window =
        std::min(step.window, state_.step_began != 0 ? state_.step_began : step.window);
    read(std::move(step), *skipped, open);
    read(describe(LossReading::Kind::kScale, open, 0), *use, open);
    state_.step_began = 0;
  }
}

// Returns whether the op's scalar result counts as an evaluated loss. A backward pass may still
// begin at the result later.
bool LossWatch::is_evaluated_loss(const HookedOp& op, const OpenOp& open) {
  const std::pair maker(op.id, stacks_.line_of(open.frame));
  const bool makes_loss = std::ranges::count(state_.loss_makers, maker) > 0;
  if (makes_loss && !open.builds_graph && (state_.only_metrics_follow || state_.builds_graph) &&
      op.loss.role != Role::kComputes) {
    remember(state_.metric_makers, maker);
  }
  if (state_.only_metrics_follow) return false;
  if (makes_loss && std::ranges::count(state_.metric_makers, maker) == 0) return true;
  // The mean of an empty selection, such as a class that the batch lacks, is NaN by definition.
  return open.replaces_loss || (op.loss.role == Role::kComputes && !open.averages_nothing);
}

void LossWatch::inspect_results(const HookedOp& op, const std::vector<Use>& results,
                                const OpenOp& open) {
  // Readings are judged only after the op has ended, because a capture request's events stop where
  // the request is made.
  if (const Role role = op.loss.role;
      role == Role::kStartsBackward || role == Role::kUpdatesScale || role == Role::kReadsValue) {
    return poll();
  }
  if (const auto& variance = open.statistics) {
    read(describe(LossReading::Kind::kStatistics, open, variance->slot), *variance, open);
    return;
  }
  if (open.in_backward || open.in_optimizer || results.empty() || results[0].slot != 0) return;
  const Use& result = results[0];
  if (open.scales_loss && state_.scaled) {
    state_.scaled->product = scalar_of(result);
    return;
  }
  if (result.tensor->dim() != 0 || !is_readable(result) || !is_evaluated_loss(op, open)) return;
  if (Pending* loss = read(describe(LossReading::Kind::kEvaluatedLoss, open, TensorRef::kResult),
                           result, open)) {
    loss->is_final = false;
    loss->reading.handling = Handling::kNotYet;
    loss->reading.in_training = state_.builds_graph;
    if (!loss->source.bytes.empty() || !std::isfinite(loss->source.value)) {
      result.tracked->losses.add({open.serial, open.serial});
      state_.follows_losses = true;
    }
  }
  if (state_.pending.size() <= kMostReplaceable) return;
  Pending& early = state_.pending[state_.pending.size() - kMostReplaceable - 1];
  early.replaced |= !early.is_final && early.reading.in_training;
  early.is_final = true;
  poll();
}

void LossWatch::poll(uint64_t completed, bool is_final) {
  auto& pending = state_.pending;
  for (; !pending.empty(); pending.pop_front()) {
    Pending& first = pending.front();
    judge_.note_progress(first.reading.window, first.reading.step);
    if (first.replaced) continue;
    const auto& [value, bytes, dtype, factor] = first.source;
    const bool copy_completed = first.reading.window <= completed || journal::is_overwritten(bytes);
    if (!copy_completed || (!first.is_final && !is_final)) return;
    first.reading.value = (bytes.empty() ? value : worst_of(bytes, dtype)) * factor;
    judge_.judge(first.reading);
  }
  judge_.note_progress(windows_.last() + (windows_.current() == 0 ? 1 : 0), state_.steps);
}

bool LossWatch::before_update(bool has_bad_gradient) {
  poll();
  return judge_.before_update(state_.steps, has_bad_gradient);
}

void LossWatch::note_bad_gradient(const OpenOp& open, bool reaches_weights) {
  LossReading reading = describe(LossReading::Kind::kGradient, open, 0);
  reading.value = NAN;
  if (state_.step_began != 0)
    reading.first_window = std::min(reading.first_window, state_.step_began);
  judge_.judge_gradient(reading, reaches_weights);
}

void LossWatch::note_learning_rate(double rate) {
  // A step with several optimizers has the largest of their rates.
  if (std::exchange(state_.rate_is_of, state_.steps) == state_.steps)
    rate = std::fmax(rate, state_.learning_rate);
  state_.learning_rate = rate;
  judge_.history().set_learning_rate(state_.steps, rate);
  for (auto one = state_.pending.rbegin();
       one != state_.pending.rend() && one->reading.step == state_.steps; ++one) {
    one->reading.learning_rate = rate;
  }
}

void LossWatch::note_step(int64_t steps) {
  state_.steps = steps;
  if (state_.step_began != 0) state_.last_step_began = std::exchange(state_.step_began, 0);
  state_.has_loss = false;
}

uint64_t LossWatch::end_window(uint64_t completed) {
  // Once a step has had a loss, that loss's reading says which windows of the previous step are
  // needed.
  if (state_.has_loss) state_.last_step_began = 0;
  for (auto one = state_.pending.rbegin();
       one != state_.pending.rend() && one->reading.window == windows_.last(); ++one) {
    one->is_final = true;
  }
  poll(completed, /*is_final=*/false);
  // The job can replace a loss only while it has a tensor that was computed from that loss.
  const uint64_t undecided = judge_.undecided_evaluation();
  const auto holds_it = [&](const Tracked& tracked) {
    return tracked.losses.contains(undecided) && tracked.owner && !tracked.owner->expired();
  };
  if (undecided != 0 && std::ranges::none_of(storages_.entries(), holds_it))
    judge_.decide_evaluation();
  judge_.free_capture_requests(/*all=*/false);
  state_.builds_graph = false;
  state_.scaled.reset();
  state_.follows_losses = judge_.undecided_evaluation() != 0 ||
                          std::ranges::any_of(state_.pending, [](const Pending& one) {
                            return one.reading.handling == Handling::kNotYet ||
                                   one.reading.handling == Handling::kTested;
                          });
  if (const auto last = std::exchange(state_.last_normalization, std::nullopt))
    remember(state_.final_normalizations, *last);

  uint64_t wanted =
      state_.pending.empty() ? UINT64_MAX : state_.pending.front().reading.first_window;
  for (const uint64_t began : {state_.step_began, state_.last_step_began}) {
    if (began != 0 && windows_.last() < began + kMostWindowsInStep &&
        judge_.wants(LossReading::Kind::kTrainedLoss)) {
      wanted = std::min(wanted, began);
    }
  }
  return wanted;
}

bool LossWatch::awaits_device() const {
  return std::ranges::any_of(state_.pending, [](const Pending& one) {
    return !one.replaced && !journal::is_overwritten(one.source.bytes);
  });
}

void LossWatch::finish() {
  poll(0, /*is_final=*/true);
  judge_.finish(windows_.last());
}

void LossWatch::restart(int64_t steps) {
  judge_.free_capture_requests(/*all=*/true);
  state_ = {.steps = steps};
  operands_.forget_batch();
}

}  // namespace torchrepro::recorder
