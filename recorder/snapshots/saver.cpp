#include "recorder/snapshots/saver.h"

#include <algorithm>
#include <utility>

#include "base/assertion.h"
#include "pytorch/device/extremes.h"
#include "recorder/snapshots/weights.h"

namespace torchrepro::recorder {
namespace {

constexpr size_t kMostBytesOfReading = 8 << 10;

Need need_of(Priority priority) {
  const bool is_checked_operand =
      priority == Priority::kCheckedOperand || priority == Priority::kCrossCheck;
  return is_checked_operand ? Need::kNormal : Need::kOptional;
}

// Returns the bytes to save for a tensor. On a device these include the gaps, because a strided
// copy would allocate device memory.
journal::StridedBytes bytes_of(const Use& use) {
  const c10::TensorImpl& tensor = *use.tensor;
  return tensor.is_cpu() && !tensor.is_contiguous() ? tight_bytes(geometry_of(tensor))
                                                    : dense_bytes(use.bytes);
}

bool holds(const journal::StridedBytes& saved, const journal::StridedBytes& wanted) {
  return saved == wanted ||
         (saved.size() == saved.run && saved.begin <= wanted.begin && wanted.end() <= saved.end());
}

journal::StridedBytes whole_of(const Tracked& tracked) {
  return dense_bytes({0, static_cast<int64_t>(tracked.impl().nbytes())});
}

bool is_batched(const Tracked& tracked, const journal::StridedBytes& strided) {
  const auto& [copy_id, at, size, writes] = tracked.batched;
  return copy_id != 0 && writes == tracked.writes && strided.end() <= size;
}

// Returns the role of a tensor that autograd does not know as a weight.
TensorRole role_of(const Use& use, Reader reader) {
  const Tracked& tracked = *use.tracked;
  if (reader.in_update || tracked.from_update) return TensorRole::kUpdateState;
  if (reader.overwrites || tracked.updated) return TensorRole::kOverwritten;
  // A weight that was created frozen looks like a buffer, so only its size and its use show it.
  const bool is_frozen = reader.as_weight && !tracked.derived && !tracked.from_loader &&
                         use.bytes.size() > kSmallStorageBytes &&
                         use.bytes.size() == whole_of(tracked).size();
  return is_frozen ? TensorRole::kWeight : TensorRole::kOther;
}

}  // namespace

void Saver::begin_window() {
  const auto now = std::chrono::steady_clock::now();
  budget_.begin_window(now - std::exchange(window_began_, now), launch_counts());
  models_.begin_window(budget_.most_weight_bytes());
  copier_.begin_window();
  totals_ = {};
}

bool Saver::can_afford(const Cost& cost) const {
  if (cost.launches == 0 && cost.bytes <= kNegligibleBytes) return true;
  return cost.bytes <= journal_.room(need_of(cost.priority)) &&
         budget_.allows(cost, launch_counts());
}

bool Saver::copy_from_host(const Tracked& tracked, const journal::StridedBytes& strided,
                           Need need) {
  for (int64_t done = 0; done < strided.size();) {
    const auto space = journal_.reserve(journal::Kind::kPiece, 1, strided.size() - done, need);
    if (space.empty()) return false;
    copy_strided(strided, tracked.data, done, space);
    journal_.commit();
    done += std::ssize(space);
  }
  return true;
}

std::span<const std::byte> Saver::copy_for_reading(uint64_t op, const Use& use, bool needed) {
  const Range range = use.bytes;
  const size_t size = std::min<size_t>(range.size(), kMostBytesOfReading);
  if (!needed && !can_afford({Priority::kCheckedOperand, 0, 1})) return {};
  const uint32_t stream = queue_.usable_stream(use.tensor->device());
  if (stream == 0 || !journal_.append(journal::Kind::kLossReading, buffer_.start(op).bytes()))
    return {};
  return queue_.copy_small(stream, {use.tracked->data + range.begin, size});
}

// Adds a tensor to the size of the window's model.
void Saver::measure(Tracked& tracked, const journal::StridedBytes& strided, TensorRole role) {
  // Memory that is shared with NumPy or a mapped file comes here at every use, but counts once.
  if (role == TensorRole::kWeight &&
      !tracked.reproducible.contains({strided.begin, strided.end()})) {
    models_.note_read(tracked.model, strided.size());
  } else if (role == TensorRole::kUpdateState) {
    models_.note_read(tracked.model, 0);
  }
}

[[gnu::hot]] bool Saver::save(uint64_t op, const Use& use, Priority priority, Reader reader) {
  Tracked& tracked = *use.tracked;
  const c10::TensorImpl& tensor = *use.tensor;
  auto strided = bytes_of(use);
  // FSDP shrinks a storage to nothing while its tensors are alive.
  if (strided.size() == 0 || std::cmp_greater(strided.end(), tracked.impl().nbytes())) return false;
  const bool shared = tracked.is_shared();
  if (!shared && tracked.has_saved && holds(tracked.saved, strided)) return true;

  const bool on_host = tensor.is_cpu();
  const bool reproducible = tracked.is_reproducible(use.bytes);
  const bool derived = reproducible || (tracked.derived && !shared);
  const bool is_state = priority == Priority::kState;
  const bool can_batch = is_state && !on_host && !derived && !shared;
  const bool weights = is_or_was_weight(tensor);
  const TensorRole role = weights ? TensorRole::kWeight : role_of(use, reader);
  // An earlier batched copy is trusted only for weights and for state that ops update in place. Any
  // other buffer may be filled just before its use, by a kernel that the hook cannot see.
  const bool trusted = weights || tracked.updated;
  // Weights get a higher limit, because cuDNN keeps all the weights of an RNN in one storage.
  const int64_t most = weights ? device::Scratch::kMaxBatchedBytes : kSmallStorageBytes;
  const auto whole = whole_of(tracked);
  const bool as_whole = can_batch && (strided == whole || whole.size() <= most);
  if (as_whole && trusted && tracked.reproducible.empty()) strided = whole;
  if (is_state) measure(tracked, strided, role);

  SaveFacts facts{
      .mode = budget_mode_,
      .priority = priority,
      .role = role,
      .bytes = strided.size(),
      .on_host = on_host,
      .is_integer = c10::isIntegralType(tensor.dtype().toScalarType(), /*includeBool=*/false),
      .in_large_model = models_.runs_large_model(),
      .op_has_raised = reader.has_raised,
      .is_batched = can_batch && is_batched(tracked, strided),
      .is_trusted = trusted};
  Cost cost{priority, strided.size(), on_host ? 0 : queue_.launches_for(strided.size())};
  if (is_state && budget_mode_ == BudgetMode::kDefault && !is_skipped_in_large_model(facts)) {
    cost.is_buffer = tracked.is_buffer =
        role == TensorRole::kOverwritten && whole.size() <= kSmallStorageBytes;
    if (as_whole && !facts.is_batched)
      cost.one_off = copier_.list(tracked, queue_.stream_of(tensor.device()), trusted);
  }
  facts.is_affordable = !(facts.is_batched && trusted) && can_afford(cost);

  const auto kind = derived ? SnapshotKind::kDerived : SnapshotKind::kInput;
  const bool is_trained = weights && !derived && is_weight(tensor);
  tracked.is_weight |= weights && !derived;
  tracked.is_trainable = is_trained;
  journal::Save record{op, tracked.version(), strided, 0, kind, shared, is_trained};
  const bool saved = carry_out(record, use, facts, cost);
  (saved ? totals_.saved : totals_.left_out) += strided.size();
  if (saved && budget_mode_ == BudgetMode::kUnlimited) [[unlikely]]
    publish_progress(strided.size());
  tracked.inexact |= (!saved && !reproducible) || record.kind == SnapshotKind::kUnverified;
  return saved;
}

// The first steps create the model and its state, so their reads are no guide to the next step's.
// The living storages then take the place of the estimate.
void Saver::publish_progress(int64_t bytes) {
  auto& saving = journal_.header().step_saving;
  saving.saved_bytes += bytes;
  if (!saving.is_under_way || saving.saved_bytes <= saving.expected_bytes ||
      bytes <= kSmallStorageBytes) {
    return;
  }
  int64_t living = 0;
  for (const Tracked& tracked : storages_.entries()) {
    if (tracked.owner && !tracked.owner->expired()) living += whole_of(tracked).size();
  }
  saving.expected_bytes = living;
}

// Completes the record according to the decision, appends it, and makes the copy if one is due.
// Returns whether the journal will hold the bytes.
bool Saver::carry_out(journal::Save& record, const Use& use, SaveFacts facts, const Cost& cost) {
  using enum SaveDecision;
  Tracked& tracked = *use.tracked;
  const auto& strided = record.strided;
  SaveDecision decision = decide_save(facts);
  if (decision == kCopyNow && !facts.on_host) {
    // The stream is looked up last, because that takes a call into CUDA.
    record.stream = queue_.usable_stream(use.tensor->device());
    facts.is_affordable = record.stream != 0;
    decision = decide_save(facts);
  }
  if (decision == kUseBatchedCopy || decision == kUseBatchedCopyUnverified) {
    record.batched_copy = tracked.batched.copy_id;
    record.batched_at = tracked.batched.at + strided.begin;
    if (decision == kUseBatchedCopyUnverified) record.kind = SnapshotKind::kUnverified;
  }

  if (!journal_.append(journal::Kind::kSave, std::as_bytes(std::span(&record, 1)))) return false;
  if (strided.size() == strided.run) tracked.reproducible.add({strided.begin, strided.end()});
  // A batched copy does not set `saved`: it was made earlier, and a checked operand needs the
  // present bytes.
  if (decision != kCopyNow) return record.batched_copy != 0;

  assert_that(facts.on_host == (record.stream == 0),
              "a copy from a device, and no other, has a stream");
  budget_.spend(cost, launch_counts());
  const Need need = strided.size() <= kNegligibleBytes ? Need::kNormal : need_of(cost.priority);
  const device::DeviceBytes bytes(tracked.data + strided.begin, strided.size());
  const bool copied = facts.on_host ? copy_from_host(tracked, strided, need)
                                    : queue_.copy(record.stream, bytes, need);
  if (copied) tracked.note_saved(strided);
  return copied;
}

void Saver::save_item(const journal::Save& record, float value) {
  const bool saved = journal_.append(journal::Kind::kSave, std::as_bytes(std::span(&record, 1))) &&
                     journal_.append(journal::Kind::kPiece, std::as_bytes(std::span(&value, 1)));
  (saved ? totals_.saved : totals_.left_out) += record.strided.size();
}

void Saver::save_unverified(uint64_t op, const Use& use) {
  const Tracked& tracked = *use.tracked;
  const auto strided = bytes_of(use);
  const Cost cost{Priority::kCheckedOperand, strided.size()};
  const journal::Save record{op, tracked.version(), strided, 0, SnapshotKind::kUnverified};
  if (strided.size() == 0 || std::cmp_greater(strided.end(), tracked.impl().nbytes()) ||
      !can_afford(cost) ||
      !journal_.append(journal::Kind::kSave, std::as_bytes(std::span(&record, 1)))) {
    return;
  }
  budget_.spend(cost, launch_counts());
  copy_from_host(tracked, strided, Need::kNormal);
}

void Saver::save_extremes(uint64_t op, const Tracked& tracked, const c10::TensorImpl& tensor,
                          Priority priority) {
  const device::ExtremesSearch search(tensor);
  const Cost cost{priority, 0, search.launches() + 1};
  const uint32_t stream = can_afford(cost) ? queue_.usable_stream(tensor.device()) : 0;
  if (stream == 0) return;
  budget_.spend(cost, launch_counts());
  encoder_.put(buffer_.start(op, stream), tracked, tensor);
  buffer_.put(static_cast<uint32_t>(search.dims().size()));
  for (const int64_t dim : search.dims()) buffer_.put(dim);
  if (journal_.append(journal::Kind::kExtremes, buffer_.bytes()))
    queue_.copy_extremes(stream, search);
}

}  // namespace torchrepro::recorder
