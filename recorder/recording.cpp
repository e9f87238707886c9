#include "recorder/recording.h"

#include <c10/core/DefaultDtype.h>

#include <algorithm>

#include "ops/settings.h"
#include "recorder/warning.h"

namespace torchrepro::recorder {
namespace {

using journal::Cut;
using journal::Kind;

// A job with no optimizer and no DataLoader still needs its windows to end.
constexpr uint64_t kMostOpsInWindow = 100'000;
constexpr int kCopiesPerMark = 16;

Access access_of(const TappedOp& op, const Use& use) {
  return op.description.parameters[use.slot].access;
}

bool is_discrete(const c10::TensorImpl& tensor) {
  return c10::isIntegralType(tensor.dtype().toScalarType(), /*includeBool=*/true);
}

View view_of(const c10::TensorImpl& tensor) {
  return {0,
          static_cast<DType>(tensor.dtype().toScalarType()),
          tensor.storage_offset(),
          tensor.sizes().vec(),
          tensor.strides().vec(),
          tensor.is_conj(),
          tensor.is_neg()};
}

std::optional<c10::Device> accelerator_of(const std::vector<Use>& uses,
                                          c10::ArrayRef<c10::IValue> arguments) {
  for (const auto& use : uses) {
    if (!use.tensor->is_cpu()) return use.tensor->device();
  }
  for (const auto& value : arguments) {
    if (value.isDevice() && !value.toDevice().is_cpu()) return value.toDevice();
  }
  return std::nullopt;
}

}  // namespace

Recording::Recording(int64_t memory, Thrift thrift, FrameSource frames)
    : journal_(memory),
      queue_(journal_),
      windows_(journal_, queue_),
      saver_(journal_, queue_, thrift),
      encoder_(journal_, storages_),
      stacks_(journal_, frames) {
  cut(Cut::kStart);
}

void Recording::define_fact(std::string_view key, std::string_view value) {
  const std::lock_guard lock(mutex_);
  journal_.define(Kind::kFact, buffer_.start(key, value).bytes());
}

bool Recording::define(const TappedOp& op) {
  if (op.id < defined_.size() && defined_[op.id]) [[likely]]
    return true;
  const auto& [name, overload, effect, parameters] = op.description;
  buffer_.start(op.id, name, overload, effect, static_cast<uint32_t>(parameters.size()));
  for (const auto& parameter : parameters) buffer_.put(parameter.name, parameter.access);
  defined_.resize(std::max<size_t>(defined_.size(), op.id + 1));
  return defined_[op.id] = journal_.define(Kind::kOperator, buffer_.bytes());
}

void Recording::cut(Cut reason) {
  if (frozen_) return;
  const bool after_gap = windows_.current() == 0 && reason != Cut::kStart;
  windows_.close();
  storages_.sweep();
  if (!windows_.open(after_gap ? Cut::kGap : reason)) return;
  saver_.begin_window();
  serial_at_cut_ = last_serial_;
  bytes_at_cut_ = journal_.bytes_written();
  awaits_batch_ = reason == Cut::kStep;
}

bool Recording::has_window() {
  const bool large = last_serial_ - serial_at_cut_ >= kMostOpsInWindow ||
                     journal_.bytes_written() - bytes_at_cut_ > journal_.capacity() / 2;
  if (large || windows_.current() == 0) [[unlikely]]
    cut(Cut::kSize);
  return !frozen_ && windows_.current() != 0;
}

void Recording::hold_window(bool held) {
  const std::lock_guard lock(mutex_);
  window_held_ = held;
}

void Recording::end_step(bool by_optimizer) {
  const std::lock_guard lock(mutex_);
  window_held_ = false;
  if (std::exchange(optimizer_stepped_, by_optimizer) && !by_optimizer) return;
  // An optimizer that wraps another ends right after it: that is one step.
  if (std::exchange(serial_at_step_, last_serial_) == last_serial_) return;
  ++step_;
  cut(Cut::kStep);
}

void Recording::begin_batch() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(awaits_batch_, false) && last_serial_ != serial_at_cut_ && !window_held_)
    cut(Cut::kBatch);
}

void Recording::label_batch(const std::vector<BatchPart>& parts) {
  const std::lock_guard lock(mutex_);
  // All are renewed before any is labelled, since the tensors of a batch may share a storage.
  for (const bool labelling : {false, true}) {
    for (const auto& [tensor, dim, samples] : parts) {
      const auto& impl = *tensor->unsafeGetTensorImpl();
      if (!is_plain(impl)) continue;
      Tracked& tracked = storages_.track(impl.unsafe_storage());
      if (labelling) {
        tracked.labels.push_back({view_of(impl), dim, samples});
        tracked.from_loader = true;
      } else {
        storages_.renew(tracked);
      }
    }
  }
}

void Recording::enter_window(uint64_t serial, Tracked& tracked) {
  if (tracked.window == windows_.current()) [[likely]]
    return;
  tracked.window = windows_.current();
  tracked.covered.clear();
  tracked.saved = {};
  tracked.derived = false;
  for (const auto& [view, dim, samples] : tracked.labels) {
    encoder_.put(buffer_.start(serial), tracked, view);
    buffer_.put(dim, static_cast<uint32_t>(samples.size()));
    buffer_.put_raw(samples.data(), samples.size() * sizeof(int64_t));
    journal_.append(Kind::kBatch, buffer_.bytes());
  }
}

void Recording::save_input(const TappedOp& op, const Use& use, bool to_device, OpenOp& open) {
  Tracked& tracked = *use.tracked;
  const bool is_source = op.copied == use.slot;
  if (is_source && !tracked.labels.empty()) {
    const auto label = std::ranges::find(tracked.labels, view_of(*use.tensor), &BatchLabel::view);
    if (label != tracked.labels.end()) open.label = *label;
  }
  // A copy to a device is saved from its host side, where that costs no launch.
  const bool uploads = is_source && to_device && use.tensor->is_cpu();
  if (!uploads && is_covered(tracked, *use.tensor)) return;

  const auto priority = !tracked.from_loader && !uploads ? Priority::kState
                        : is_discrete(*use.tensor)       ? Priority::kWitness
                                                         : Priority::kBatch;
  const bool saved = saver_.save(open.serial, tracked, *use.tensor, priority);
  // Any other host buffer may be overwritten before an asynchronous copy has read it.
  open.host_has_source |= saved && uploads && tracked.from_loader && is_discrete(*use.tensor);
}

void Recording::save_witness(uint64_t serial, const Use& use) {
  auto& tensor = *use.tensor;
  if (saver_.save(serial, *use.tracked, tensor, Priority::kWitness)) return;
  // On the host, a failed check raises at once, and the operand is saved then.
  if (tensor.is_cpu() || tensor.numel() == 0 || tensor.dtype() == c10::kBool ||
      c10::isComplexType(tensor.dtype().toScalarType())) {
    return;
  }
  const uint32_t stream = queue_.usable_stream(tensor.device());
  if (stream == 0) return;
  encoder_.put(buffer_.start(serial, stream), *use.tracked, tensor);
  if (journal_.append(Kind::kExtremes, buffer_.bytes())) {
    using Handle = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    queue_.copy_extremes(stream, at::Tensor(Handle::reclaim_copy(&tensor)));
  }
}

void Recording::disown_writes(const TappedOp& op, const std::vector<Use>& uses) {
  for (const auto& use : uses) {
    if (writes(access_of(op, use))) storages_.renew(*use.tracked);
  }
}

void Recording::disown(const std::vector<at::Tensor>& tensors, bool batches_too) {
  const std::lock_guard lock(mutex_);
  for (const auto& tensor : tensors) {
    if (!is_plain(*tensor.unsafeGetTensorImpl())) continue;
    Tracked* tracked = storages_.find(tensor.storage().unsafeGetStorageImpl());
    if (tracked != nullptr && (batches_too || !tracked->from_loader)) storages_.renew(*tracked);
  }
}

void Recording::skip_op(const TappedOp& op, c10::ArrayRef<c10::IValue> arguments) {
  const std::lock_guard lock(mutex_);
  storages_.sweep();
  disown_writes(op, encoder_.put(buffer_.start(), arguments));
}

void Recording::begin_op(const TappedOp& op, c10::ArrayRef<c10::IValue> arguments,
                         const OpContext& context, OpenOp& open) {
  std::unique_lock lock(mutex_);
  const uint32_t frame = frozen_ ? 0 : stacks_.current(lock);
  const bool recordable = has_window() && define(op);
  journal::Begin begin{++last_serial_, step_,
                       context.node,   op.id,
                       frame,          0,
                       context.phase,  static_cast<uint8_t>(c10::get_default_dtype_as_scalartype()),
                       context.random};
  const auto& uses = encoder_.put(buffer_.start(begin), arguments);
  const auto accelerator = accelerator_of(uses, arguments);
  begin.settings = ops::current_settings(accelerator.has_value());
  buffer_.rewrite_start(begin);
  if (!recordable || !journal_.append(Kind::kBegin, buffer_.bytes())) [[unlikely]] {
    if (!frozen_ && journal_.header().ops_dropped++ == 0) {
      warn_once(
          "the journal is full, so some ops go unrecorded. A larger --memory would keep them.");
    }
    if (recordable && buffer_.bytes().size() <= journal_.largest_record()) windows_.close();
    disown_writes(op, uses);
    return;
  }
  open.serial = begin.op;
  open.unrepeatable = op.description.effect == Effect::kExternal || (context.random && accelerator);
  if (const auto& state = context.random_state; state.defined()) {
    buffer_.start(open.serial).put_raw(state.const_data_ptr(), state.nbytes());
    journal_.append(Kind::kRandom, buffer_.bytes());
  }

  for (const auto& use : uses) {
    enter_window(open.serial, *use.tracked);
    if (op.witnessed[use.slot]) {
      save_witness(open.serial, use);
    } else if (reads(access_of(op, use))) {
      save_input(op, use, accelerator.has_value(), open);
    }
  }
  if (accelerator) {
    if (op.description.effect != Effect::kView) queue_.note_op(*accelerator);
    // Copied and marked before the launch: after an assert the device can no longer be read.
    const bool new_phase = std::exchange(last_phase_, context.phase) != context.phase;
    queue_.mark_copies(op.has_checks || new_phase ? 1 : kCopiesPerMark);
  }
  if (!op.has_writes) return;
  for (const auto& use : uses) {
    if (!writes(access_of(op, use))) continue;
    Tracked& tracked = *use.tracked;
    ++tracked.writes;
    tracked.saved = {};
    tracked.labels.clear();
    open.written.push_back(&tracked.impl());
    note_result(op, open, use, /*fresh=*/false);
  }
}

void Recording::note_result(const TappedOp& op, const OpenOp& open, const Use& use, bool fresh) {
  Tracked& tracked = *use.tracked;
  if (open.unrepeatable) {
    // Saved at its first use, not now: a collective's result arrives after the op has returned.
    tracked.covered.clear();
    tracked.derived = true;
  } else if (op.description.effect == Effect::kCompute &&
             (fresh || use.tensor->is_non_overlapping_and_dense())) {
    tracked.covered.add(extent(geometry_of(*use.tensor)));
  }
}

void Recording::end_op(const TappedOp& op, const OpenOp& open, c10::ArrayRef<c10::IValue> results) {
  const std::lock_guard lock(mutex_);
  if (frozen_) return;
  // An op that grows its output moves the memory, but it is still the same storage.
  for (const auto* storage : open.written) storages_.follow_move(storage);
  if (op.resizes && results.size() == 1 && results[0].isTensor() &&
      is_plain(*results[0].unsafeToTensorImpl())) {
    storages_.follow_move(results[0].toTensor().storage().unsafeGetStorageImpl());
  }
  const uint64_t last_old_id = storages_.last_id();
  const auto& uses = encoder_.put(buffer_.start(open.serial), results);
  if (windows_.current() == 0 || !journal_.append(Kind::kEnd, buffer_.bytes())) [[unlikely]] {
    for (const auto& use : uses) storages_.renew(*use.tracked);
    return;
  }
  for (const auto& use : uses) {
    Tracked& tracked = *use.tracked;
    const bool fresh = tracked.id > last_old_id;
    if (!fresh && std::ranges::find(open.written, &tracked.impl()) == open.written.end()) continue;
    enter_window(open.serial, tracked);
    note_result(op, open, use, fresh);
    if (open.host_has_source && is_discrete(*use.tensor) &&
        use.tensor->is_non_overlapping_and_dense()) {
      tracked.saved = dense_region(extent(geometry_of(*use.tensor)));
    }
    if (open.label && use.tensor->sizes() == open.label->view.sizes) {
      tracked.labels.push_back({view_of(*use.tensor), open.label->dim, open.label->samples});
      tracked.from_loader = true;
    }
  }
}

void Recording::raise_op(const TappedOp& op, const OpenOp& open,
                         c10::ArrayRef<c10::IValue> arguments, std::string_view message) {
  const std::lock_guard lock(mutex_);
  if (frozen_ || windows_.current() == 0) return;
  // The inputs are alive now, and may not be by the time the job gives up.
  saver_.refill();
  const auto& uses = encoder_.put(buffer_.start(), arguments);
  for (const bool witnessed : {true, false}) {
    for (const auto& use : uses) {
      if (access_of(op, use) != Access::kRead || op.witnessed[use.slot] != witnessed) continue;
      saver_.save(open.serial, *use.tracked, *use.tensor,
                  witnessed ? Priority::kWitness : Priority::kState);
    }
  }
  queue_.mark_copies(1);
  for (const auto* storage : open.written) {
    if (Tracked* tracked = storages_.find(storage)) tracked->covered.clear();
  }
  journal_.append(Kind::kRaise, buffer_.start(open.serial, message.substr(0, 8192)).bytes(),
                  Need::kEssential);
}

std::vector<c10::Device> Recording::freeze() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(frozen_, true)) windows_.close();
  return queue_.devices();
}

void Recording::restart() {
  const std::lock_guard lock(mutex_);
  auto& header = journal_.header();
  auto& words = header.last_words;
  for (auto* text : {&words.reported, &words.traceback, &words.causes, &words.device_error,
                     &words.memory, &words.set_up}) {
    text->front() = '\0';
  }
  header.failed_at = 0;
  header.ops_dropped = 0;
  header.state = journal::State::kRunning;
  storages_.renew_all();
  windows_.disown();
  frozen_ = optimizer_stepped_ = window_held_ = false;
  serial_at_step_ = last_serial_;
  step_ = 0;
  cut(Cut::kStart);
}

c10::Storage Recording::unchanged(const journal::Version& version) {
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> owner;
  const std::byte* data = nullptr;
  {
    const std::lock_guard lock(mutex_);
    const Tracked* tracked = storages_.find(static_cast<const c10::StorageImpl*>(version.key));
    if (tracked == nullptr || tracked->id != version.storage || tracked->writes != version.writes) {
      return {};
    }
    owner = tracked->owner;
    data = tracked->data;
  }
  const auto storage = owner->lock();  // May take the GIL.
  return storage && address_of(*storage) == data ? c10::Storage(storage) : c10::Storage();
}

}  // namespace torchrepro::recorder
