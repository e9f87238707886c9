#include "recorder/snapshots/operands.h"

#include <algorithm>

#include "recorder/snapshots/batch_tags.h"
#include "recorder/snapshots/weights.h"

namespace torchrepro::recorder {
namespace {

bool is_discrete(const c10::TensorImpl& tensor) {
  return c10::isIntegralType(tensor.dtype().toScalarType(), /*includeBool=*/true);
}

bool is_on_device(const Use& use) { return !use.tensor->is_cpu(); }

// Returns whether an asynchronous copy from a device may still be filling this host memory. The
// op's device will read the completed copy, but a save on the host could read older bytes.
bool is_in_flight(const OpenOp& open, const Use& use) {
  return open.on_device && use.tracked->async_copy_pending;
}

// Returns whether the op is `item()` on a float32 scalar of a device, as when a job logs its loss.
bool returns_its_input(const HookedOp& op, const Use& use) {
  return op.loss.role == ops::LossRole::kReadsValue && is_on_device(use) &&
         use.tensor->dtype() == c10::kFloat && use.tensor->numel() == 1 && !use.tensor->is_neg();
}

inline void note_write(const HookedOp& op, const OpenOp& open, const Use& use, bool fresh) {
  Tracked& tracked = *use.tracked;
  const Effect effect = op.effect;
  tracked.ready_on = effect == Effect::kCompute ? open.stream : 0;
  tracked.async_copy_pending |= open.non_blocking && open.on_device && use.tensor->is_cpu();
  if (open.unrepeatable) {
    // The result is saved at its first use, because a collective's result arrives after the op has
    // returned.
    tracked.reproducible.clear();
    tracked.derived = true;
    tracked.random = open.random;
    tracked.from_update |= open.in_backward && !open.random;  // DDP has reduced these gradients.
  } else if (effect == Effect::kCompute && (fresh || use.tensor->is_non_overlapping_and_dense())) {
    tracked.reproducible.add(use.bytes);
  }
  tracked.computed |= effect == Effect::kCompute;
  tracked.blank = fresh && effect == Effect::kAllocate;
  tracked.inexact |= open.reads_inexact;
}

}  // namespace

View view_of(const c10::TensorImpl& tensor) {
  return {0,
          static_cast<DType>(tensor.dtype().toScalarType()),
          tensor.storage_offset(),
          tensor.sizes().vec(),
          tensor.strides().vec(),
          tensor.is_conj(),
          tensor.is_neg()};
}

inline void Operands::enter_window(uint64_t serial, Tracked& tracked) {
  if (tracked.window == windows_.current()) return;
  tracked.window = windows_.current();
  tracked.reproducible.clear();
  tracked.has_saved = false;
  tracked.derived = tracked.random = tracked.inexact = tracked.computed = false;
  if (!tracked.from_loader) return;
  for (const auto& tag : tracked.batch_tags) write_batch_tag(serial, tracked, tag.tensor);
}

void Operands::write_batch_tag(uint64_t serial, const Tracked& tracked, const BatchTensor& tensor) {
  const auto count = [](const auto& list) { return static_cast<uint32_t>(list.size()); };
  const auto& [padding, inserted, computed] = tensor.collator;
  encoder_.put(buffer_.start(serial), tracked, tensor.view);
  buffer_.put(journal::Batch{tensor.batch, tensor.loader, tensor.dim, count(tensor.samples),
                             count(padding), count(inserted), tensor.edit_frame,
                             static_cast<uint8_t>(tensor.edit), computed},
              tensor.field);
  buffer_.put_raw(tensor.samples.data(), tensor.samples.size() * sizeof(int64_t));
  for (const auto* values : {&padding, &inserted})
    buffer_.put_raw(values->data(), values->size() * sizeof(double));
  journal_.append(journal::Kind::kBatch, buffer_.bytes());
}

void Operands::update_batch_tags(const HookedOp& op, const Use& use, uint64_t serial) {
  Tracked& tracked = *use.tracked;
  if (op.precedes_numpy) take_checksums(tracked);
  if (!reads(access_of(op, use))) return;
  const auto read = use.tensor->numel() * static_cast<int64_t>(use.tensor->itemsize());
  for (auto& tag : tracked.batch_tags) {
    // If the storage is new to the window, enter_window is about to write all of its tags.
    if (detect_unrecorded_edit(tracked, tag, read) && tracked.window == windows_.current())
      write_batch_tag(serial, tracked, tag.tensor);
  }
  // A copy does not make a batch the current one, because a batch may be uploaded far ahead.
  const BatchTensor& tensor = tracked.batch_tags.back().tensor;
  if (op.copied != use.slot && (!batch_ || batch_->batch != tensor.batch ||
                                batch_->samples.size() < tensor.samples.size())) {
    batch_ = std::make_shared<const BatchSamples>(
        BatchSamples{tensor.batch, tensor.loader, tensor.samples});
  }
}

void Operands::note_view_of_batch(const HookedOp& op, const Use& use, uint64_t serial) {
  if (!use.tracked->batch_tags.empty()) update_batch_tags(op, use, serial);
  enter_window(serial, *use.tracked);
}

void Operands::save_input(const HookedOp& op, const Use& use, OpenOp& open) {
  Tracked& tracked = *use.tracked;
  const bool is_source = op.copied == use.slot;
  if (is_source && !tracked.batch_tags.empty()) {
    for (const auto& tag : tracked.batch_tags) {
      if (tag.tensor.view == view_of(*use.tensor))
        open.batch_tag = std::make_unique<BatchTensor>(tag.tensor);
    }
  }
  // A copy to a device is saved from its host side, where the save costs no launch.
  const bool uploads = is_source && open.on_device && use.tensor->is_cpu();
  if (!uploads && tracked.is_reproducible(use.bytes)) return;

  if (returns_its_input(op, use) && !tracked.derived && !tracked.is_shared()) [[unlikely]] {
    open.item = {
        open.serial, tracked.version(),     dense_bytes(use.bytes), 0, SnapshotKind::kInput,
        false,       is_weight(*use.tensor)};
    return;
  }

  auto priority = tracked.random ? Priority::kRandom : Priority::kState;
  if (tracked.from_loader || uploads)
    priority = is_discrete(*use.tensor) ? Priority::kCheckedOperand : Priority::kBatch;
  const bool saved =
      saver_.save(open.serial, use, priority,
                  {.in_update = open.in_backward || open.in_optimizer,
                   .overwrites = writes(access_of(op, use)),
                   .as_weight = op.may_multiply_matrices || op.parameters[use.slot].is_weight});
  // Only a DataLoader's tensor is sure to equal the device's copy. Any other host buffer may be
  // overwritten before an asynchronous copy has read it.
  open.host_has_source |= saved && uploads && tracked.from_loader && is_discrete(*use.tensor);
}

void Operands::save_item(const OpenOp& open, Arguments results) {
  if (windows_.current() == 0 || !open.item || results.size() != 1) return;
  if (const auto* scalar = std::get_if<const c10::Scalar*>(results.data())) {
    saver_.save_item(*open.item, static_cast<float>((*scalar)->toDouble()));
  } else if (const auto* real = std::get_if<double>(results.data())) {
    saver_.save_item(*open.item, static_cast<float>(*real));
  }
}

void Operands::save_checked_operand(uint64_t serial, const Use& use) {
  const auto& tensor = *use.tensor;
  Tracked& tracked = *use.tracked;
  // Only integer arithmetic is sure to give the same result in a CPU replay.
  const bool replay_computes_it = !tensor.is_cpu() && is_discrete(tensor) && tracked.computed &&
                                  !tracked.inexact && tracked.is_reproducible(use.bytes);
  const auto priority = replay_computes_it ? Priority::kCrossCheck : Priority::kCheckedOperand;
  if (saver_.save(serial, use, priority)) return;
  // On the host, a failed check raises at once, and the operand is saved then.
  if (tensor.is_cpu() || tensor.numel() == 0 || tensor.dtype() == c10::kBool ||
      c10::isComplexType(tensor.dtype().toScalarType())) {
    return;
  }
  saver_.save_extremes(serial, tracked, tensor, priority);
}

[[gnu::hot]] void Operands::save_reads(const HookedOp& op, const std::vector<Use>& arguments,
                                       OpenOp& open) {
  if (open.in_optimizer) saver_.note_optimizer();
  for (const auto& use : arguments) {
    if (use.tracked->from_loader && !use.tracked->batch_tags.empty()) [[unlikely]]
      update_batch_tags(op, use, open.serial);
    enter_window(open.serial, *use.tracked);
    const bool is_saved = op.parameters[use.slot].is_saved;
    if (!is_saved && !reads(access_of(op, use))) continue;
    if (is_in_flight(open, use)) [[unlikely]] {
      // Unless the window has computed the source, the op's result is saved from the device
      // instead.
      open.unrepeatable |= !use.tracked->is_reproducible(use.bytes);
      const bool rebuilt = !open.unrepeatable && !use.tracked->inexact;
      if (is_saved && !rebuilt) saver_.save_unverified(open.serial, use);
    } else if (is_saved) {
      save_checked_operand(open.serial, use);
    } else if (op.copied == use.slot || !use.tracked->is_reproducible(use.bytes)) {
      save_input(op, use, open);
    }
    open.reads_inexact |= use.tracked->inexact || !is_discrete(*use.tensor);
  }
}

[[gnu::hot]] void Operands::note_writes(const HookedOp& op, const std::vector<Use>& arguments,
                                        OpenOp& open) {
  for (const auto& use : arguments) {
    if (!writes(access_of(op, use))) continue;
    Tracked& tracked = *use.tracked;
    ++tracked.writes;
    tracked.written_by = open.serial;
    open.writes_weight |= tracked.is_trainable;
    if (open.in_optimizer) {
      tracked.is_trained = tracked.is_trained || use.tensor->requires_grad();
    } else {
      open.edits_weight |= tracked.is_trained;
    }
    tracked.has_saved = false;
    tracked.updated = reads(access_of(op, use)) && !open.unrepeatable;
    if (tracked.from_loader) note_write_to_batch(tracked, use.bytes, open.frame);
    open.written.push_back(&tracked.impl());
    note_write(op, open, use, /*fresh=*/false);
  }
}

[[gnu::hot]] void Operands::note_results(const HookedOp& op, const OpenOp& open,
                                         const std::vector<Use>& results, uint64_t last_old_id) {
  for (const auto& use : results) {
    Tracked& tracked = *use.tracked;
    const bool fresh = tracked.id > last_old_id;
    // An op inside a custom op has a higher serial number than the custom op, so its writes count.
    if (!fresh && (open.written.empty() || tracked.written_by < open.serial)) continue;
    enter_window(open.serial, tracked);
    note_write(op, open, use, fresh);
    if (fresh) {
      tracked.made_by = op.id;
      tracked.made_at = open.frame;
      if (open.builds_graph) tracked.made_with_node = open.node;
      tracked.from_update = open.in_backward || open.in_optimizer;
    }
    if (open.host_has_source && is_discrete(*use.tensor) &&
        use.tensor->is_non_overlapping_and_dense()) {
      tracked.note_saved(dense_bytes(use.bytes));
    }
    if (open.batch_tag && use.tensor->sizes() == open.batch_tag->view.sizes) [[unlikely]] {
      tracked.batch_tags.push_back({*open.batch_tag});
      tracked.batch_tags.back().tensor.view = view_of(*use.tensor);
      tracked.from_loader = true;
    }
  }
}

void Operands::save_after_error(const HookedOp& op, const OpenOp& open,
                                const std::vector<Use>& arguments) {
  saver_.refill();
  for (const bool is_saved : {true, false}) {
    for (const auto& use : arguments) {
      if (access_of(op, use) != Access::kRead || op.parameters[use.slot].is_saved != is_saved ||
          is_in_flight(open, use)) {
        continue;
      }
      saver_.save(open.serial, use, is_saved ? Priority::kCheckedOperand : Priority::kState,
                  {.has_raised = true});
    }
  }
  for (const auto* storage : open.written) {
    if (Tracked* tracked = storages_.find(storage)) tracked->reproducible.clear();
  }
}

void Operands::forget_written(const HookedOp& op, const std::vector<Use>& arguments,
                              bool by_unrecorded_graph) {
  for (const auto& use : arguments) {
    if (!writes(access_of(op, use))) continue;
    storages_.invalidate(*use.tracked);
    use.tracked->edited.clear();
    use.tracked->in_unrecorded_graph |= by_unrecorded_graph;
    use.tracked->async_copy_pending |=
        use.tensor->is_cpu() && std::ranges::any_of(arguments, is_on_device);
  }
}

}  // namespace torchrepro::recorder
