// The part of the Recording that notes failures: errors of ops, dead devices, lack of memory, and
// non-finite values.

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "pytorch/device/device.h"
#include "recorder/journal/exit_handlers.h"
#include "recorder/recording.h"
#include "recorder/triggers/live_tensors.h"

namespace torchrepro::recorder {

using journal::Kind;

void Recording::note_makers(uint64_t serial, const std::vector<Use>& uses) {
  for (const auto& use : uses) {
    const Tracked& tracked = *use.tracked;
    if (tracked.made_by == 0) continue;
    journal_.append(Kind::kMaker,
                    buffer_.start(serial, tracked.id, tracked.made_by, tracked.made_at).bytes());
  }
}

void Recording::raise_op(const HookedOp& op, const OpenOp& open, Arguments arguments,
                         std::string_view message) {
  const std::lock_guard lock(mutex_);
  if (open.marked_in_graph && graph_marks_) graph_marks_->close();
  if (frozen_) return;
  const PendingErrors::CallSite site{open.thread, open.frame};
  const bool may_be_fault = is_error_of_kind(message, ErrorKind::kDeviceFault);
  if (windows_.current() == 0) {
    if (may_be_fault) find_device_fault(site, message);
    return queue_.end_op(open.stream);
  }
  const auto& uses = encoder_.put(buffer_.start(), arguments);
  // A failed allocation may be the job's only use of this device, so the device is noted here.
  if (const auto accelerator = encoder_.accelerator();
      accelerator && op.effect == Effect::kAllocate) {
    queue_.note_op(*accelerator);
  }
  if (open.marked_stream != 0) stream_marks_.after_op(open);
  if (!open.in_cuda_graph) operands_.save_after_error(op, open, uses);
  queue_.fence_copies(1);
  queue_.end_op(open.stream);
  if (!may_be_fault) note_makers(open.serial, uses);
  journal_.append(Kind::kRaise, buffer_.start(open.serial, message.substr(0, 8192)).bytes(),
                  Need::kEssential);
  // The live tensors are listed here, because they are freed as the exception unwinds the stack.
  write_live_tensors_after(message);
  if (may_be_fault && (find_device_fault(site, message) || met_fault_)) {
    pending_errors_.extend(open.thread, open.last_error);
  } else if (!pending_errors_.extend(open.thread, open.last_error)) {
    pending_errors_.add(PendingErrors::Kind::kOp, site, message, op.has_checks);
  }
}

// Looks for dead devices, and returns whether it has found the recording's first one. The pending
// error gets the message `error`, or the device's own message if `error` is empty.
bool Recording::find_device_fault(PendingErrors::CallSite site, std::string_view error) {
  if (frozen_ || queue_.job_ops() == device_ops_at_start_) return false;
  const bool met_before = met_fault_;
  for (const auto device : queue_.devices()) {
    // The device is asked twice, because only an error that has killed the context is reported
    // again.
    if (queue_.is_abandoned(device) || device::check_health(device, {}).error.empty()) continue;
    const auto health = device::check_health(device, {});
    if (health.error.empty()) continue;
    if (!std::exchange(met_fault_, true)) {
      pending_errors_.add(PendingErrors::Kind::kDeviceFault, site,
                          error.empty() ? health.error : error);
      journal::put_text(journal_.header().failure_texts.device_error, health.error);
      alive_at_fault_ = living_storages();
      on_fault_(*this, device);
    }
    queue_.abandon(device);
    windows_.stop_waiting();
    losses_.forget_pending();
  }
  return met_fault_ && !met_before;
}

std::vector<uint64_t> Recording::living_storages() const {
  std::vector<uint64_t> ids;
  for (const Tracked& tracked : storages_.entries()) {
    if (tracked.owner && !tracked.owner->expired() && tracked.data == address_of(tracked.impl())) {
      ids.push_back(tracked.id);
    }
  }
  return ids;
}

std::vector<uint64_t> Recording::storages_alive_at_fault(bool is_device_dead) {
  const std::lock_guard lock(mutex_);
  return met_fault_ || (frozen_ && is_device_dead) ? alive_at_fault_ : living_storages();
}

std::vector<c10::Stream> Recording::streams() {
  const std::lock_guard lock(mutex_);
  return queue_.streams();
}

DeviceBlocks::Listing Recording::device_blocks() {
  const std::lock_guard lock(mutex_);
  return blocks_.list();
}

bool Recording::make_usable_in_abort() {
  using namespace std::chrono_literals;
  if (mutex_.is_held_by_this_thread()) {
    const auto is_dead = [](c10::Device one) {
      return !device::check_health(one, 0ms).error.empty();
    };
    if (std::ranges::none_of(queue_.devices(), is_dead)) return false;
    mutex_.unlock();
  }
  for (const auto deadline = std::chrono::steady_clock::now() + 1s; !mutex_.try_lock();) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  mutex_.unlock();
  return true;
}

void Recording::check_devices_after(std::string_view error) {
  const std::lock_guard lock(mutex_);
  if (is_error_of_kind(error, ErrorKind::kDeviceFault))
    find_device_fault({current_thread()}, error);
}

bool Recording::check_devices() {
  const std::lock_guard lock(mutex_);
  find_device_fault({current_thread()}, "");
  return met_fault_;
}

void Recording::add_nan_guard_error(const OpenOp& open, std::string_view message) {
  const std::lock_guard lock(mutex_);
  if (frozen_) return;
  losses_.poll();
  judge_.stop_watching();
  queue_.fence_copies(1);
  pending_errors_.add(PendingErrors::Kind::kOp, {open.thread, open.frame}, message);
}

void Recording::drop_checked_windows() {
  const std::lock_guard lock(mutex_);
  if (frozen_) return;
  losses_.poll();
  if (windows_.last_completed() + 1 == windows_.current())
    windows_.drop_before(std::min(windows_.current(), losses_.oldest_pending()));
}

std::vector<c10::Device> Recording::devices_to_wait_for(bool losses_too) {
  const std::lock_guard lock(mutex_);
  if (!frozen_ && steps_.begin_next_step()) count_step();
  request_.warn_if_never_begun(/*step_has_ops=*/last_serial_ != serial_at_step_);
  if (request_.is_saving()) cut(journal::Cut::kSize);
  const bool awaits = request_.awaits_device() || (losses_too && losses_.awaits_device());
  return !frozen_ && awaits ? queue_.devices() : std::vector<c10::Device>();
}

bool Recording::flush_capture_requests() {
  const std::lock_guard lock(mutex_);
  if (!frozen_) losses_.finish();
  request_.notify_collector();
  return judge_.has_raised() || request_.has_saved() || learning_.has_reported();
}

void Recording::note_thread_error(uint64_t exception) {
  const std::lock_guard lock(mutex_);
  if (!frozen_) pending_errors_.note_op({current_thread()}, exception);
}

bool Recording::has_pending_error_named_in(const std::string& text) {
  const std::lock_guard lock(mutex_);
  return pending_errors_.any_named_in(text);
}

void Recording::note_live_tensors_after(std::string_view error) {
  const std::lock_guard lock(mutex_);
  if (!frozen_ && windows_.current() != 0) write_live_tensors_after(error);
}

void Recording::write_live_tensors_after(std::string_view error) {
  const bool may_be_full = is_out_of_memory(kind_of_error(error)) ||
                           is_error_of_kind(error, ErrorKind::kLibraryAllocation);
  if (!may_be_full || std::exchange(serial_at_live_list_, last_serial_) == last_serial_) return;
  write_memory_clues();
  const auto groups = largest_live_groups(storages_);
  buffer_.start(static_cast<uint32_t>(groups.size()));
  for (const auto& group : groups) buffer_.put(group);
  journal_.append(Kind::kLive, buffer_.bytes(), Need::kEssential);
}

}  // namespace torchrepro::recorder
