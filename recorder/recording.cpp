#include "recorder/recording.h"

#include <algorithm>

#include "base/assertion.h"
#include "base/debug_log.h"
#include "base/text.h"
#include "pytorch/device/device.h"
#include "recorder/journal/exit_handlers.h"
#include "recorder/journal/warning.h"
#include "recorder/set_up.h"
#include "recorder/snapshots/batch_tags.h"

namespace torchrepro::recorder {
namespace {

using journal::Cut;
using journal::Kind;

// A job with no optimizer and no DataLoader still needs its windows to end.
constexpr uint64_t kMostOpsInWindow = 100'000;
constexpr int kCopiesPerFence = 16;

}  // namespace

Recording::Recording(int64_t memory, BudgetMode budget_mode, FrameSource frames,
                     FaultListener on_fault, LossJudge::Listener on_request)
    : journal_(memory),
      queue_(journal_),
      windows_(journal_, queue_),
      blocks_(storages_),
      encoder_(journal_, storages_),
      saver_(journal_, queue_, storages_, encoder_, budget_mode),
      operands_(journal_, windows_, storages_, encoder_, saver_),
      stacks_(journal_, frames),
      pending_errors_(journal_),
      collectives_(journal_),
      judge_(journal_, queue_, on_request, budget_mode == BudgetMode::kNanCheck),
      losses_(windows_, stacks_, storages_, operands_, saver_, judge_),
      marks_(journal_, queue_),
      stream_marks_(journal_, queue_),
      request_(journal_, windows_, saver_, on_request),
      on_fault_(on_fault),
      on_request_(on_request) {
  cut(Cut::kStart);
}

void Recording::define_fact(const std::string& key, const std::string& value) {
  const std::lock_guard lock(mutex_);
  if (facts_[key] != value && journal_.define(Kind::kFact, buffer_.start(key, value).bytes()))
    facts_[key] = value;
}

void Recording::replace_facts(Facts facts) {
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, value] : facts_) facts.try_emplace(key);
  }
  for (const auto& [key, value] : facts) define_fact(key, value);
}

bool Recording::define(const HookedOp& op) {
  const auto& [name, overload, effect, parameters] = op.description;
  buffer_.start(op.id, name, overload, effect, static_cast<uint32_t>(parameters.size()));
  for (const auto& parameter : parameters) buffer_.put(parameter.name, parameter.access);
  defined_.resize(std::max<size_t>(defined_.size(), op.id + 1));
  return defined_[op.id] = journal_.define(Kind::kOperator, buffer_.bytes());
}

// Returns the loader's id, or 0 if the journal has no room for its definition.
uint32_t Recording::define_loader(const std::string& loader) {
  if (const auto found = loaders_.find(loader); found != loaders_.end()) return found->second;
  if (frozen_ || !journal_.define(Kind::kLoader, buffer_.start(loader).bytes())) return 0;
  return loaders_.emplace(loader, loaders_.size() + 1).first->second;
}

void Recording::cut(Cut reason) {
  if (frozen_) return;
  const bool after_gap = windows_.current() == 0 && reason != Cut::kStart;
  log_window();
  windows_.close();
  const uint64_t completed = windows_.last_completed();
  const uint64_t wanted = losses_.end_window(completed);
  request_.end_window(step_, completed);
  const bool opened = windows_.open(after_gap ? Cut::kGap : reason, completed, wanted);
  pending_errors_.trim();
  if (reason == Cut::kStep || reason == Cut::kBatch) begin_iteration();
  if (auto& request = journal_.header().capture_requests[journal::Header::kLearningRequest];
      request.state == journal::CaptureRequest::State::kWritten) [[unlikely]] {
    request.state = journal::CaptureRequest::State::kFree;
    journal_.free_unneeded();
  }
  if (!opened) return;
  marks_.repeat();
  last_stream_.reset();
  settings_.forget();
  for (const auto device : queue_.devices()) {
    if (!queue_.is_abandoned(device)) blocks_.add_all(device);
  }
  saver_.begin_window();
  request_.begin_window(reason);
  pace_.begin_window(reason == Cut::kStep);
  serial_at_cut_ = last_serial_;
  bytes_at_cut_ = journal_.bytes_written();
  awaits_batch_ = reason == Cut::kStep;
}

void Recording::log_window() {
  const auto [saved, left_out] = saver_.totals();
  if (!is_debugging() || windows_.current() == 0) return;
  debug_log("window {} ends with {} steps done: {} ops, {} of tensors saved and {} left out",
            windows_.current(), step_, last_serial_ - serial_at_cut_, format_size(saved),
            format_size(left_out));
}

inline bool Recording::has_window() {
  const bool large = last_serial_ - serial_at_cut_ >= kMostOpsInWindow ||
                     journal_.bytes_written() - bytes_at_cut_ > journal_.capacity() / 2;
  if (large || windows_.current() == 0) [[unlikely]] {
    request_.note_cut_in_step();
    cut(Cut::kSize);
  }
  return !frozen_ && windows_.current() != 0;
}

uint64_t Recording::error_count() {
  const std::lock_guard lock(mutex_);
  return pending_errors_.last_id();
}

void Recording::tag_batch(std::vector<BatchPart> parts, const std::string& loader, int64_t batch) {
  const std::lock_guard lock(mutex_);
  const uint32_t loader_id = define_loader(loader);
  note_batch_size(loader_id, batch, parts);
  // All storages are invalidated before any is tagged, because a batch's tensors may share a
  // storage.
  for (const bool tagging : {false, true}) {
    for (auto& [tensor, dim, samples, collator, field] : parts) {
      const auto& impl = *tensor->unsafeGetTensorImpl();
      if (!is_strided(impl)) continue;
      Tracked& tracked = storages_.track(impl.unsafe_storage());
      if (tagging) {
        add_batch_tag(tracked, {.view = view_of(impl),
                                .dim = dim,
                                .samples = std::move(samples),
                                .collator = std::move(collator),
                                .field = std::move(field),
                                .loader = loader_id,
                                .batch = batch});
      } else {
        storages_.invalidate(tracked);
      }
    }
  }
}

void Recording::forget_contents(const std::vector<at::Tensor>& tensors, bool batches_too) {
  const std::lock_guard lock(mutex_);
  for (const auto& tensor : tensors) {
    if (!is_strided(*tensor.unsafeGetTensorImpl())) continue;
    Tracked* tracked = storages_.find(tensor.storage().unsafeGetStorageImpl());
    if (tracked != nullptr && (batches_too || !tracked->from_loader))
      storages_.invalidate(*tracked);
  }
}

bool Recording::is_blank(const at::Tensor& tensor) {
  const std::lock_guard lock(mutex_);
  if (!is_strided(*tensor.unsafeGetTensorImpl())) return false;
  const Tracked* tracked = storages_.find(tensor.storage().unsafeGetStorageImpl());
  return tracked != nullptr && tracked->blank;
}

void Recording::forget_devices() {
  const std::lock_guard lock(mutex_);
  storages_.invalidate_on_devices();
}

void Recording::skip_op(const HookedOp& op, Arguments arguments) {
  const std::lock_guard lock(mutex_);
  operands_.forget_written(op, encoder_.put(buffer_.start(), arguments),
                           /*by_unrecorded_graph=*/false);
}

void Recording::start_batched_copy(uint32_t stream, HeldLock& lock) {
  const uint64_t window = windows_.current();
  const auto chosen = saver_.copier().choose(stream, window);
  if (chosen.empty()) return;
  // No running op holds these storages, so references keep another thread from freeing them during
  // the launch. The lock is released because taking or dropping a reference may take the GIL.
  std::vector<c10::Storage> held;
  lock.unlock();
  for (const auto& weak : chosen) {
    if (auto storage = weak.lock()) held.emplace_back(std::move(storage));
  }
  lock.lock();
  if (!frozen_ && windows_.current() == window && !held.empty() &&
      queue_.usable_stream(held[0].device()) == stream) {
    saver_.copier().copy_all(stream, held, storages_);
  }
  lock.unlock();
  held.clear();
  lock.lock();
}

// Writes the record with which an op begins, and sets `frame`. Returns false if the op is dropped.
[[gnu::hot]] bool Recording::write_start(const HookedOp& op, Arguments arguments,
                                         const OpContext& context, HeldLock& lock,
                                         uint32_t& frame) {
  const auto stack = frozen_                    ? CallStacks::Current()
                     : context.stack != nullptr ? stacks_.unwound(*context.stack)
                                                : stacks_.current(lock);
  const uint64_t exception = stack.handled_exception;
  frame = stack.frame;
  if (frame != 0) last_frame_ = frame;
  if (steps_.ends_before_op(context.phase, context.node != 0)) [[unlikely]]
    count_step();
  const bool ends_last_step = context.phase == Phase::kOptimizer && steps_.is_past_end();
  if (!frozen_ && pending_errors_.note_op({context.thread, frame}, exception)) [[unlikely]] {
    queue_.fence_copies(1);
    pending_errors_.add_handled(context.thread, exception);
  }
  const bool recordable = has_window() && (is_defined(op) || define(op));
  if (recordable) [[likely]] {
    if (!open_cuda_graph_) marks_.before_op(context.phase, context.node != 0, last_serial_);
  } else if (frozen_ && context.phase == Phase::kOptimizer) {
    journal_.header().has_unrecorded_update = true;
  }
  last_serial_ += context.ops_inside;
  buffer_.start_in(journal_.next_body()).extend(sizeof(journal::Begin));
  const auto& uses = encoder_.put(buffer_, arguments);
  settings_.update_for(op, encoder_.accelerator().has_value());
  new (buffer_.front()) journal::Begin{.op = ++last_serial_,
                                       .step = step_ - (ends_last_step ? 1 : 0),
                                       .node = context.node,
                                       .operator_id = op.id,
                                       .frame = frame,
                                       .thread = context.thread,
                                       .settings = settings_.settings(),
                                       .phase = context.phase,
                                       .default_dtype = settings_.default_dtype(),
                                       .random = context.random};
  if (recordable && journal_.append(Kind::kBegin, buffer_.bytes())) [[likely]]
    return true;
  drop_op(op, uses, recordable);
  return false;
}

[[gnu::hot]] bool Recording::record_view(const HookedOp& op, Arguments arguments,
                                         const at::Tensor& result, const OpContext& context) {
  HeldLock lock(mutex_);
  if (open_cuda_graph_) [[unlikely]]
    return false;
  uint32_t frame = 0;
  if (!write_start(op, arguments, context, lock, frame)) return true;
  for (const Use& use : encoder_.uses()) operands_.note_view_of(op, use, last_serial_);
  encoder_.put(buffer_.start_in(journal_.next_body()).put(last_serial_), {&result});
  journal_.append(Kind::kEnd, buffer_.bytes(), Need::kEssential);
  return true;
}

[[gnu::hot]] void Recording::begin_op(const HookedOp& op, Arguments arguments,
                                      const OpContext& context, OpenOp& open) {
  HeldLock lock(mutex_);
  if (!write_start(op, arguments, context, lock, open.frame)) return;
  const auto& uses = encoder_.uses();
  const auto accelerator = encoder_.accelerator();
  open.serial = last_serial_;
  open.thread = context.thread;
  open.last_error = pending_errors_.last_id();
  open.on_device = accelerator.has_value();
  open.in_backward = context.phase == Phase::kBackward;
  if (open.in_backward) {
    request_.note_backward();
    has_unchecked_gradients_ = true;
    learning_.note_backward();
    // The nodes that accumulate gradients have the highest key, and run out of order.
    if (context.node != 0) oldest_node_run_ = std::min(oldest_node_run_, context.node);
  }
  open.in_optimizer = context.phase == Phase::kOptimizer;
  open.random = context.random;
  open.non_blocking = op.non_blocking && !is_off(arguments[*op.non_blocking]);
  open.unrepeatable = op.effect == Effect::kExternal || (context.random && accelerator);
  if (accelerator) note_device_op(op, *accelerator, uses, open);
  if (open.in_cuda_graph) [[unlikely]] {
    if (open.added_to_graph && accelerator) mark_op_in_graph(op, arguments, *accelerator, open);
    if (open.marked_in_graph) open_cuda_graph_->note_marked_op(uses);
    return operands_.forget_written(op, uses, /*by_unrecorded_graph=*/!open.added_to_graph);
  }
  if (const auto& state = context.random_state; state.defined()) [[unlikely]] {
    buffer_.start(open.serial).put_raw(state.const_data_ptr(), state.nbytes());
    journal_.append(Kind::kRandom, buffer_.bytes());
  }

  const auto starts_batched_copy = [&](const Use& use) {
    return saver_.copier().is_due(*use.tracked, open.stream);
  };
  if (open.stream != 0 && std::ranges::any_of(uses, starts_batched_copy)) [[unlikely]] {
    start_batched_copy(open.stream, lock);
    // Another thread may have used the encoder, or ended the window, meanwhile.
    encoder_.put(buffer_.start(), arguments);
    if (frozen_ || windows_.current() == 0)
      return operands_.forget_written(op, uses, /*by_unrecorded_graph=*/false);
  }
  operands_.save_reads(op, uses, open);
  open.builds_graph = context.node != 0 && !open.in_backward;
  open.node = context.node;
  losses_.before_op(op, arguments, uses, open);
  if (accelerator) {
    // The copies are fenced before the op's launch, because after a device-side assert the device
    // can no longer be read.
    const bool new_phase = std::exchange(last_phase_, context.phase) != context.phase;
    queue_.fence_copies(op.has_checks || new_phase ? 1 : kCopiesPerFence);
    stream_marks_.before_op(op, *accelerator, uses, open);
  }
  if (!op.has_writes) return;
  operands_.note_writes(op, uses, open);
  if (open.in_optimizer || open.writes_weight) learning_.note_update();
  if (open.edits_weight) marks_.note_edit_of_weight(open.serial);
}

[[gnu::cold]] void Recording::drop_op(const HookedOp& op, const std::vector<Use>& uses,
                                      bool had_window) {
  if (!frozen_ && journal_.header().ops_dropped++ == 0)
    warn_once("the journal is full, so some ops go unrecorded. A larger --memory would keep them.");
  if (had_window && buffer_.bytes().size() <= journal_.largest_record()) windows_.close();
  if (open_cuda_graph_) open_cuda_graph_->mark_incomplete();
  operands_.forget_written(op, uses, /*by_unrecorded_graph=*/false);
}

[[gnu::noinline]] void Recording::note_device_op(const HookedOp& op, c10::Device device,
                                                 const std::vector<Use>& uses, OpenOp& open) {
  if (op.effect != Effect::kView && op.effect != Effect::kAllocate) {
    const auto destination = queue_.note_op(device);
    open.stream = destination.stream;
    open.in_cuda_graph = destination.in_cuda_graph;
    if (std::exchange(last_stream_, open.stream) != open.stream) [[unlikely]]
      journal_.append(Kind::kStream, RecordBuffer().start(open.serial, open.stream).bytes());
    if (open.stream != 0 && (op.has_checks || op.effect == Effect::kExternal) && !met_fault_)
      blocks_.add_before_op(device, uses);
    if (!gpu_facts_ && open.stream != 0) [[unlikely]] {
      // The GPU is identified this early because a process that NCCL's watchdog aborts cannot be
      // asked at its failure.
      gpu_facts_ = identify_gpu(queue_.devices());
      journal::put_text(journal_.header().failure_texts.set_up, *gpu_facts_);
    }
  }
  if (open_cuda_graph_) [[unlikely]] {
    open.added_to_graph = device::is_capturing(device::current_stream(device));
    if (open.added_to_graph) open_cuda_graph_->add_start(op, open.frame, buffer_.bytes(), uses);
  }
}

[[gnu::hot]] void Recording::end_op(const HookedOp& op, const OpenOp& open, Arguments results) {
  assert_that(open.serial != 0, "only an op whose start was recorded is ended");
  const std::lock_guard lock(mutex_);
  if (open.marked_in_graph && graph_marks_) [[unlikely]]
    graph_marks_->close();
  if (frozen_) return;
  if (open.item) [[unlikely]]
    operands_.save_item(open, results);
  // An op that grows its output moves the memory, but the storage keeps its identity.
  for (const auto* storage : open.written) storages_.follow_move(storage);
  if (op.resizes && results.size() == 1) [[unlikely]] {
    const auto* resized = std::get_if<const at::Tensor*>(&results[0]);
    if (resized != nullptr && is_strided(*(*resized)->unsafeGetTensorImpl()))
      storages_.follow_move((*resized)->storage().unsafeGetStorageImpl());
  }
  const uint64_t last_old_id = storages_.last_id();
  const auto& uses = encoder_.put(buffer_.start_in(journal_.next_body()).put(open.serial), results);
  if (open.added_to_graph && open_cuda_graph_) [[unlikely]]
    open_cuda_graph_->add_end(op, buffer_.bytes(), uses);
  if (open.in_cuda_graph) [[unlikely]] {
    for (const auto& use : uses) {
      use.tracked->in_unrecorded_graph |= !open.added_to_graph;
      use.tracked->async_copy_pending |= use.tensor->is_cpu();
    }
    journal_.append(Kind::kInCudaGraph, buffer_.start(open.serial).bytes(), Need::kEssential);
  } else if (windows_.current() != 0 && journal_.append(Kind::kEnd, buffer_.bytes())) [[likely]] {
    operands_.note_results(op, open, uses, last_old_id);
    losses_.after_op(op, uses, open);
  } else {
    for (const auto& use : uses) storages_.invalidate(*use.tracked);
  }
  if (open.marked_stream != 0 && windows_.current() != 0) [[unlikely]]
    stream_marks_.after_op(open);
  queue_.end_op(open.stream);
}

void Recording::note_collective(Collective call) {
  std::unique_lock lock(mutex_);
  if (frozen_) return;
  call.frame = stacks_.current(lock).frame;
  // A device's backward pass runs on a thread with no Python frames, so the call gets the frame of
  // the op that started the pass.
  if (call.frame == 0) call.frame = last_frame_;
  call.step = step_;
  collectives_.add(call);
}

std::vector<c10::Device> Recording::freeze() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(frozen_, true)) {
    // After a watchdog's abort, the main thread may still unwind its stack and free the model.
    if (!met_fault_) alive_at_fault_ = living_storages();
    log_window();
    windows_.close();
    queue_.end_op(0);  // Ops that are still running will not report their ends.
  }
  return queue_.devices();
}

void Recording::restart(int64_t memory, BudgetMode budget_mode, bool resumes) {
  const std::lock_guard lock(mutex_);
  journal_.set_capacity(memory);
  auto& header = journal_.header();
  auto& texts = header.failure_texts;
  for (auto* text : {&texts.reported, &texts.traceback, &texts.causes, &texts.uncaught,
                     &texts.device_error, &texts.memory}) {
    text->front() = '\0';
  }
  journal::put_text(texts.set_up, gpu_facts_.value_or(""));
  clues_ = {};
  header.clues.front() = '\0';
  header.failed_at = 0;
  header.failed_thread = 0;
  header.failed_exception = 0;
  header.settled = header.devices_checked = false;
  header.ops_dropped = 0;
  header.has_unrecorded_update = false;
  header.code = 0;
  header.state = journal::State::kRunning;
  if (steps_.begin_next_step()) header.steps = ++step_;
  storages_.invalidate_all();
  windows_.forget_earlier();
  saver_.restart(budget_mode);
  request_.restart(0, resumes ? step_ : 0);
  pending_errors_.clear();
  if (open_cuda_graph_) std::exchange(open_cuda_graph_, nullptr)->mark_incomplete();
  storages_.set_capturing(false);
  collectives_.stop();
  device_ops_at_start_ = queue_.job_ops();
  frozen_ = met_fault_ = optimizer_stepped_ = window_held_ = false;
  serial_at_step_ = last_serial_;
  if (!resumes) header.steps = step_ = 0;
  storages_.set_now({static_cast<uint32_t>(step_), storages_.now().iteration + 1});
  if (!resumes) learning_ = {};
  marks_.restart(resumes ? marks_.finished() : 0);
  losses_.restart(step_);
  if (!resumes) judge_.reset(budget_mode == BudgetMode::kNanCheck);
  cut(Cut::kStart);
}

c10::Storage Recording::unchanged(const journal::Version& version, bool devices_idle) {
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> owner;
  const std::byte* data = nullptr;
  {
    const std::lock_guard lock(mutex_);
    const Tracked* tracked = storages_.find(static_cast<const c10::StorageImpl*>(version.key));
    if (tracked == nullptr || tracked->id != version.storage || tracked->writes != version.writes ||
        (tracked->async_copy_pending && !devices_idle)) {
      return {};
    }
    owner = tracked->owner;
    data = tracked->data;
  }
  const auto storage = owner->lock();  // Taking the reference may take the GIL.
  return storage && address_of(*storage) == data ? c10::Storage(storage) : c10::Storage();
}

}  // namespace torchrepro::recorder
