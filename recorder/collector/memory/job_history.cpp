#include "recorder/collector/memory/job_history.h"

#include <algorithm>

#include "formats/kernel_launch.h"
#include "recorder/collector/assemble.h"
#include "recorder/collector/failure.h"

namespace torchrepro::collector {
namespace {

using journal::Kind;

journal::EventRange retained_events(const JournalReader& journal) {
  auto range = journal.latest_events();
  for (const auto& error : journal.pending_errors()) {
    if (error.events.first_window < range.first_window)
      range = {error.events.first_window, error.events.first_position};
  }
  return range;
}

uint64_t last_op_before(const JournalReader& journal, const journal::PendingError& error) {
  uint64_t last = 0;
  for (const auto& [kind, body] : journal.entries(journal::Log::kEvents, error.events)) {
    if (kind == Kind::kBegin) last = Cursor(body).get<uint64_t>();
  }
  return last;
}

std::optional<uint64_t> last_op_before_death(const JournalReader& journal) {
  const auto fault = find_device_fault(journal);
  const uint64_t last = fault ? last_op_before(journal, *fault) : 0;
  return last != 0 ? std::optional(last) : std::nullopt;
}

MemoryRange range_at(const Device& device, uint64_t address, Range bytes) {
  return {device.is_cpu() ? MemoryRange::kHost : device.index, address + bytes.begin, bytes.size()};
}

}  // namespace

std::optional<MemoryRange> place_of(const Storage& storage, Range bytes) {
  if (storage.addresses.size() != 1 || (!storage.device.is_cpu() && storage.device.type != "cuda"))
    return std::nullopt;
  return range_at(storage.device, storage.addresses[0], bytes);
}

JobHistory::JobHistory(const JournalReader& journal, DeviceStatus devices)
    : JobHistory(journal, std::move(devices), retained_events(journal)) {}

JobHistory::JobHistory(const JournalReader& journal, DeviceStatus devices,
                       const journal::EventRange& range)
    : devices_(std::move(devices)),
      dead_after_(last_op_before_death(journal)),
      trace_(assemble(journal, range, journal::kMainThread, nullptr, /*whole_range=*/true).capture),
      events_(events_to_keep(journal, range, /*all=*/true)),
      progress_(events_, devices_.is_idle, dead_after_) {
  add_marks(events_);
  // The segments between an old error's events and the latest events have been freed.
  for (const auto& error : journal.pending_errors()) {
    if (error.events.last_position < journal.latest_events().first_position)
      gaps_.push_back(last_op_before(journal, error));
  }
  for (const Op& op : trace_.ops) add_op(op);
  std::ranges::sort(writes_, {}, [](const Write& write) { return write.range.address; });
  for (const Write& write : writes_)
    furthest_ends_.push_back(
        std::max(write.range.end(), furthest_ends_.empty() ? 0 : furthest_ends_.back()));
  std::ranges::stable_sort(saved_, {}, &Saved::op);
}

void JobHistory::add_marks(std::span<const Entry> events) {
  uint64_t window = 0;
  uint64_t last_op = 0;
  bool is_before_first_op = true;
  for (const auto& [kind, bytes] : events) {
    Cursor body(bytes);
    if (kind == Kind::kBegin) {
      last_op = body.get<uint64_t>();
      if (std::exchange(is_before_first_op, false)) first_op_ = last_op;
    } else if (kind == Kind::kWindow) {
      const auto next = body.get<journal::Window>();
      if (window != 0 && (next.id != window + 1 || next.cut == journal::Cut::kGap))
        gaps_.push_back(last_op);
      window = next.id;
    } else if (kind == Kind::kTrainingStep) {
      const auto marks = body.get<journal::TrainingStep>();
      if (steps_.empty() || steps_.back().marks.finished != marks.finished) steps_.emplace_back();
      steps_.back().marks = marks;
    } else if (kind == Kind::kGenerators && !steps_.empty()) {
      while (!body.done()) {
        const int gpu = body.get<int8_t>();  // NOLINT(bugprone-signed-char-misuse): it is a number.
        steps_.back().generators[gpu] = body.text();
      }
    }
  }
}

void JobHistory::add_op(const Op& op) {
  const bool is_by_device = !device_of(trace_, op).is_cpu();
  for_each_write(trace_, op, [&](const View& view) {
    const Storage& storage = trace_.storages[view.storage];
    for (const uint64_t address : storage.addresses) {
      if (const auto range = range_at(storage.device, address, extent(view)); range.size > 0)
        writes_.push_back({range, op.serial, is_by_device, op.phase});
    }
  });
  for (const auto& [kind, view, bytes] : op.snapshots) {
    const auto place = place_of(trace_.storages[view.storage], extent(view));
    if (place && kind != SnapshotKind::kUnverified && bytes.size() == place->size)
      saved_.push_back({*place, op.serial, bytes});
  }
  if (!is_by_device) return;
  for_each_view(op.arguments, [&](const View& view) {
    LastUse& use = last_uses_[trace_.storages[view.storage].journal_id];
    if (op.serial > use.op)
      use = {op.serial, is_opaque_launch(trace_, op) && !is_triton_launch(trace_, op)};
  });
}

Progress JobHistory::progress_of(const Op& op) const {
  if (!device_of(trace_, op).is_cpu()) return progress_.of(op.serial);
  return op.ending == Ending::kReturned ? Progress::kCompleted : Progress::kMayHaveRun;
}

Progress JobHistory::progress_of(const Write& write) const {
  return write.is_by_device ? progress_.of(write.op) : Progress::kCompleted;
}

std::vector<JobHistory::Write> JobHistory::writes_to(const MemoryRange& range) const {
  std::vector<Write> found;
  for (size_t i = std::ranges::upper_bound(furthest_ends_, range.address) - furthest_ends_.begin();
       i < writes_.size() && writes_[i].range.address < range.end(); ++i) {
    if (writes_[i].range.overlaps(range)) found.push_back(writes_[i]);
  }
  std::ranges::sort(found, {}, &Write::op);
  return found;
}

bool JobHistory::has_gap_after(uint64_t moment, bool on_host) const {
  return std::ranges::any_of(gaps_, [&](uint64_t gap) {
    return gap >= moment && (on_host || !dead_after_ || gap < *dead_after_);
  });
}

bool JobHistory::is_as_at(uint64_t moment, const MemoryRange& range) const {
  return !has_gap_after(moment, range.is_on_host()) &&
         std::ranges::all_of(writes_to(range), [&](const Write& write) {
           return progress_of(write) ==
                  (write.op <= moment ? Progress::kCompleted : Progress::kNotRun);
         });
}

std::optional<Bytes> JobHistory::saved_at(uint64_t moment, const MemoryRange& range) const {
  const auto saved = std::ranges::find_if(
      saved_, [&](const Saved& one) { return one.op > moment && one.range.contains(range); });
  if (saved == saved_.end()) return std::nullopt;
  const auto lies_between = [&](uint64_t op) { return moment < op && op < saved->op; };
  if (std::ranges::any_of(writes_to(range), lies_between, &Write::op) ||
      std::ranges::any_of(gaps_, [&](uint64_t gap) { return moment <= gap && gap < saved->op; })) {
    return std::nullopt;
  }
  Bytes bytes(range.size);
  saved->bytes.read(static_cast<int64_t>(range.address - saved->range.address), bytes);
  return bytes;
}

bool JobHistory::stayed_allocated(uint64_t storage) const {
  if (devices_.living_storages.contains(storage)) return true;
  const auto found = last_uses_.find(storage);
  if (found == last_uses_.end()) return false;
  const auto [op, is_launch] = found->second;
  return progress_.of(op) == Progress::kNotRun || (progress_.is_faulting_op(op) && !is_launch);
}

}  // namespace torchrepro::collector
