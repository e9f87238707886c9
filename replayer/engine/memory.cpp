#include "replayer/engine/memory.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/assertion.h"
#include "pytorch/device/tensors.h"

namespace torchrepro::replayer {
namespace {

constexpr size_t kAlignment = 256;
constexpr int64_t kSmallestReloadable = 256 << 10;

c10::ScalarType scalar_type(DType dtype) { return static_cast<c10::ScalarType>(dtype); }

std::span<std::byte> bytes_of(const at::Tensor& contiguous) {
  return {static_cast<std::byte*>(contiguous.data_ptr()), contiguous.nbytes()};
}

// calloc leaves large blocks untouched, so a storage costs only the pages that get used.
c10::Storage zeroed_host_storage(int64_t size, size_t alignment) {
  void* block = std::calloc(size + 2 * kAlignment, 1);
  if (block == nullptr) throw std::bad_alloc();
  const size_t to_boundary = kAlignment - reinterpret_cast<uintptr_t>(block) % kAlignment;
  void* start = static_cast<char*>(block) + to_boundary + alignment;
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(size),
          c10::DataPtr(start, block, std::free, c10::kCPU), c10::GetCPUAllocator(),
          /*resizable=*/true};
}

bool same_layout(const View& view, const at::Tensor& tensor) {
  if (tensor.scalar_type() != scalar_type(view.dtype) || tensor.storage_offset() != view.offset ||
      tensor.is_conj() != view.conjugate || tensor.is_neg() != view.negative) {
    return false;
  }
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (view.sizes[dim] > 1 && tensor.stride(dim) != view.strides[dim]) return false;
  }
  return true;
}

// Copies like Tensor::copy_, but also accepts an expanded destination, which copy_ rejects.
void copy_into(at::Tensor to, at::Tensor from) {
  // A copy to a device need not be waited for, because the driver has read pageable memory by the
  // time the call returns.
  const bool non_blocking = !to.is_cpu();
  // A single element is expanded on the device, so that only one element is transferred.
  if (from.sizes() != to.sizes())
    from = from.to(to.device(), from.scalar_type(), non_blocking).expand(to.sizes());
  for (int64_t dim = 0; dim < to.dim(); ++dim) {
    if (to.stride(dim) == 0 && to.size(dim) > 1) {
      to = to.narrow(dim, 0, 1);
      from = from.narrow(dim, 0, 1);
    }
  }
  to.copy_(from, non_blocking);
}

// Returns true if the snapshot holds one element that fills the whole view.
bool is_fill(const Snapshot& snapshot) {
  return snapshot.bytes.size() != byte_count(snapshot.view);
}

bool is_zero_fill(const Snapshot& snapshot) {
  return is_fill(snapshot) && snapshot.bytes.read_all() == Bytes(snapshot.bytes.size());
}

}  // namespace

at::Tensor host_tensor(const Blob& bytes, DType dtype, const Shape& sizes) {
  auto tensor = at::empty(sizes, scalar_type(dtype));
  bytes.read(0, bytes_of(tensor));
  return tensor;
}

Memory::Memory(const Capture& capture, c10::Device target, int64_t budget)
    : capture_(capture),
      target_(target),
      move_host_(uses_only_cpu(capture)),
      slots_(capture.storages.size()),
      last_used_by_(capture.ops.size()),
      budget_(budget) {
  std::vector<bool> seen(slots_.size());
  for (size_t op = capture.ops.size(); op-- > 0;) {
    for_each_view_in_op(capture.ops[op], [&](const View& view) {
      assert_that(view.storage < slots_.size(), "every view of a trace names one of its storages");
      slots_[view.storage].size = std::max(slots_[view.storage].size, extent(view).end);
      if (!seen[view.storage]) last_used_by_[op].push_back(view.storage);
      seen[view.storage] = true;
    });
    for (const auto& tensor : capture.ops[op].batch) slots_[tensor.view.storage].holds_batch = true;
  }
}

c10::Device Memory::map(const Device& recorded) const {
  return recorded.is_cpu() && !move_host_ ? c10::kCPU : target_;
}

c10::Storage& Memory::storage_of(uint32_t id) {
  Slot& slot = slots_[id];
  if (slot.storage) return slot.storage;
  const auto device = map(capture_.storages[id].device);
  slot.storage = device.is_cpu()
                     ? zeroed_host_storage(slot.size, capture_.storages[id].alignment)
                     : at::zeros({slot.size}, at::TensorOptions(device).dtype(at::kByte)).storage();
  if (!slot.sources.empty()) read_sources(id);
  return slot.storage;
}

void Memory::read_sources(uint32_t id) {
  Slot& slot = slots_[id];
  try {
    for (const auto& snapshot : slot.sources) read_snapshot(snapshot);
  } catch (...) {
    slot.storage = {};  // A partly read storage must not pass for a whole one.
    throw;
  }
  slot.within_budget = budget_used_ + slot.size <= budget_;
  if (slot.within_budget) {
    budget_used_ += slot.size;
  } else {
    over_budget_.push_back(id);
  }
}

void Memory::forget_sources(uint32_t id) {
  Slot& slot = slots_[id];
  slot.sources.clear();
  if (std::exchange(slot.within_budget, false)) budget_used_ -= slot.size;
}

void Memory::prepare_to_write(uint32_t storage) {
  if (slots_[storage].sources.empty()) return;
  storage_of(storage);
  forget_sources(storage);
}

at::Tensor Memory::raw_tensor(const View& view) {
  // The sizes and strides are set without torch's own bounds check.
  assert_that(view.storage < slots_.size() && extent(view).end <= slots_[view.storage].size,
              "a view lies within its storage");
  auto tensor = device::tensor_over(storage_of(view.storage), scalar_type(view.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(view.sizes, view.strides, view.offset);
  return tensor;
}

at::Tensor Memory::tensor(const View& view) {
  auto tensor = raw_tensor(view);
  tensor._set_conj(view.conjugate && tensor.is_complex());
  tensor._set_neg(view.negative);
  return tensor;
}

Certainty Memory::certainty(const View& view) const {
  return slots_[view.storage].certainty.worst(view);
}

bool Memory::knows_inputs_of(const Op& op) const {
  return std::ranges::all_of(reads_of(capture_, op),
                             [&](const View& view) { return is_known(certainty(view)); });
}

bool Memory::is_all_missing(const View& view) const {
  return slots_[view.storage].certainty.is_uniform(extent(view)) &&
         certainty(view) == Certainty::kMissing;
}

void Memory::set_certainty(const View& view, Certainty certainty) {
  slots_[view.storage].certainty.set(view, certainty);
}

void Memory::demote_all() {
  for (auto& slot : slots_) slot.certainty.demote();
}

void Memory::write(const View& view, const at::Tensor& values) {
  prepare_to_write(view.storage);
  copy_into(raw_tensor(view), values);
}

void Memory::read_snapshot(const Snapshot& snapshot) {
  const View& view = snapshot.view;
  const auto to = raw_tensor(view);
  if (!is_fill(snapshot) && to.is_cpu() && to.is_contiguous()) {
    snapshot.bytes.read(0, bytes_of(to));
  } else {
    copy_into(to,
              host_tensor(snapshot.bytes, view.dtype, is_fill(snapshot) ? Shape{} : view.sizes));
  }
}

void Memory::load(const Snapshot& snapshot, Certainty certainty) {
  assert_that(is_known(certainty), "saved bytes are exact or approximate");
  const View& view = snapshot.view;
  set_certainty(view, certainty);
  Slot& slot = slots_[view.storage];
  if (slot.is_blank() && is_zero_fill(snapshot)) return;
  const bool reloadable = slot.is_blank() ? slot.size >= kSmallestReloadable && !slot.holds_batch
                                          : !slot.sources.empty();
  if (reloadable) {
    std::erase_if(slot.sources, [&](const Snapshot& older) { return older.view == view; });
    slot.sources.push_back(snapshot);
  }
  if (slot.storage || !reloadable) read_snapshot(snapshot);
}

Bytes Memory::read(const View& view) {
  const auto values = raw_tensor(view).cpu().contiguous();
  const auto bytes = bytes_of(values);
  return {bytes.begin(), bytes.end()};
}

bool Memory::holds(const Snapshot& snapshot) {
  return !is_fill(snapshot) && read(snapshot.view) == snapshot.bytes.read_all();
}

bool Memory::bind(const View& view, const at::Tensor& result) {
  if (!result.defined() || result.layout() != c10::kStrided || result.is_nested() ||
      result.sizes() != view.sizes) {
    return false;
  }
  Slot& slot = slots_[view.storage];
  const bool in_place =
      slot.storage && result.has_storage() && slot.storage.is_alias_of(result.storage());
  if (result.has_storage() && same_layout(view, result)) {
    if (in_place) return true;
    const auto& storage = result.storage();
    // Adopting the result's storage saves a copy, and is safe if nothing else refers to that
    // storage.
    if (slot.is_blank() && storage.use_count() == 1 && result.use_count() == 1 &&
        std::cmp_greater_equal(storage.nbytes(), slot.size) &&
        storage.device() == map(capture_.storages[view.storage].device)) {
      slot.storage = storage;
      return true;
    }
  }
  prepare_to_write(view.storage);
  copy_into(tensor(view), in_place ? result.clone() : result);
  return true;
}

void Memory::fill_missing(const View& view, bool seeded) {
  Slot& slot = slots_[view.storage];
  if (slot.certainty.worst(view) != Certainty::kMissing) return;
  const bool random = seeded && info(view.dtype).kind == NumberKind::kFloat;
  // A storage is zeroed when it is allocated.
  if (slot.is_blank() && !random) return set_certainty(view, Certainty::kPlaceholder);
  prepare_to_write(view.storage);

  auto generator = at::detail::createCPUGenerator(view.storage);
  const int64_t item = info(view.dtype).size;
  for (const Range range : slot.certainty.missing(view)) {
    const bool whole_elements = range.begin % item == 0 && range.end % item == 0;
    if (random && whole_elements) {
      const View part{view.storage, view.dtype, range.begin / item, {range.size() / item}, {1}};
      // The values are positive so that square roots and logarithms are defined, and small so that
      // sums stay finite.
      write(part,
            at::rand(part.sizes, generator).mul_(0.02).add_(0.001).to(scalar_type(view.dtype)));
    } else {
      raw_tensor(byte_view(view.storage, range)).zero_();
    }
    set_certainty(byte_view(view.storage, range), Certainty::kPlaceholder);
  }
  assert_that(certainty(view) == Certainty::kPlaceholder, "every missing byte has been filled");
}

void Memory::fill(const View& view, const c10::Scalar& value, Certainty certainty) {
  write(view, at::empty({}, scalar_type(view.dtype)).fill_(value));
  set_certainty(view, certainty);
}

void Memory::store(const View& view, const at::Tensor& values) {
  prepare_to_write(view.storage);
  copy_into(tensor(view), values);
  set_certainty(view, Certainty::kExact);
}

void Memory::release(uint32_t storage) {
  forget_sources(storage);
  slots_[storage].storage = {};
}

void Memory::release_after(size_t op) {
  for (const uint32_t id : last_used_by_[op]) release(id);
  for (const uint32_t id : std::exchange(over_budget_, {})) {
    if (!slots_[id].sources.empty()) slots_[id].storage = {};
  }
}

}  // namespace torchrepro::replayer
