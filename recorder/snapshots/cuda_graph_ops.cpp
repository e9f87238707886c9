#include "recorder/snapshots/cuda_graph_ops.h"

#include <algorithm>

#include "pytorch/device/cuda.h"
#include "pytorch/device/tensors.h"
#include "recorder/snapshots/operands.h"
#include "recorder/snapshots/weights.h"

namespace torchrepro::recorder {

CudaGraphOps::Memory& CudaGraphOps::memory_of(const Use& use, bool is_result) {
  const auto [entry, added] = index_.try_emplace(&use.tracked->impl(), memories_.size());
  if (added) {
    c10::TensorImpl& base = base_of(*use.tensor);
    memories_.push_back(
        {*use.tracked->owner,
         decltype(Memory::tensor)::reclaim(c10::raw::intrusive_ptr::make_weak(&base)),
         use.tracked->data, base.dtype().toScalarType(), is_result});
  }
  Memory& memory = memories_[entry->second];
  if (memory.ids.empty() || memory.ids.back() != use.tracked->id)
    memory.ids.push_back(use.tracked->id);
  return memory;
}

void CudaGraphOps::add_record(journal::Kind kind, std::span<const std::byte> record) {
  records_.put(journal::Record{kind, static_cast<uint32_t>(record.size())});
  records_.put_raw(record.data(), record.size());
}

void CudaGraphOps::add_start(const HookedOp& op, uint32_t frame, std::span<const std::byte> record,
                             const std::vector<Use>& arguments) {
  ++op_count_;
  add_record(journal::Kind::kBegin, record);
  for (const auto& use : arguments) {
    // A host scalar is passed to the kernel by value, so it is no input of later launches.
    if (use.tensor->is_cpu() && use.tensor->dim() == 0 && !op.copied) continue;
    Memory& memory = memory_of(use, /*is_result=*/false);
    memory.written |= writes(access_of(op, use));
    // A pool keeps its memory for the graph, and a storage that cannot be resized does not own its
    // memory.
    const Tracked& tracked = *use.tracked;
    const bool is_borrowed =
        !use.tensor->is_cpu() && !tracked.may_be_in_graph_pool && tracked.impl().resizable();
    const bool touches =
        op.effect == Effect::kExternal ||
        (op.effect == Effect::kCompute && access_of(op, use) != Access::kShapeOnly);
    if (!is_borrowed || !touches || use.bytes.size() == 0) continue;
    if (memory.use.bytes == 0)
      memory.use = {0, static_cast<int64_t>(tracked.impl().nbytes()), op.id, frame};
    memory.is_surely_used |= op.effect == Effect::kCompute;
  }
}

void CudaGraphOps::add_end(const HookedOp& op, std::span<const std::byte> record,
                           const std::vector<Use>& results) {
  add_record(journal::Kind::kEnd, record);
  for (const auto& use : results)
    memory_of(use, /*is_result=*/true).written |= op.description.effect != Effect::kView;
}

void CudaGraphOps::note_marked_op(const std::vector<Use>& arguments) {
  for (const auto& use : arguments) {
    if (use.tracked->may_be_in_graph_pool && !use.tensor->is_cpu()) {
      marked_memory_.emplace_back(use.tensor->device(),
                                  std::span(use.tracked->data + use.bytes.begin, use.bytes.size()));
    }
  }
}

Bytes CudaGraphOps::finish() {
  // The memory of a freed storage lives on in the graph's pool, where only the graph uses it.
  const auto freed = std::ranges::stable_partition(
      memories_, [](const Memory& memory) { return !memory.storage.expired(); });
  const size_t alive = memories_.size() - freed.size();
  std::vector<int64_t> written;
  std::vector<journal::GraphStorage> storages;
  for (size_t number = 0; number < memories_.size(); ++number) {
    if (number < alive && memories_[number].written)
      written.push_back(static_cast<int64_t>(number));
    for (const uint64_t id : memories_[number].ids) storages.push_back({id, number});
  }
  RecordBuffer body;
  body.start(
      journal::Graph{journal::Graph::Kind::kCudaGraph, static_cast<uint32_t>(written.size())});
  for (const int64_t number : written) body.put(number);
  body.put(has_conclusive_marks_, static_cast<uint32_t>(storages.size()));
  for (const auto& storage : storages) body.put(storage);
  body.put_raw(records_.bytes().data(), records_.bytes().size());

  memories_.erase(freed.begin(), freed.end());
  index_ = {};
  records_ = {};
  return {body.bytes().begin(), body.bytes().end()};
}

at::Tensor CudaGraphOps::tensor_of(const Memory& memory) {
  const auto storage = memory.storage.lock();
  if (!storage || address_of(*storage) != memory.data) return {};
  if (auto tensor = memory.tensor.lock();
      tensor && tensor->unsafe_storage().unsafeGetStorageImpl() == storage.get())
    return at::Tensor(std::move(tensor));
  auto whole = device::tensor_over(c10::Storage(storage), memory.dtype);
  whole.unsafeGetTensorImpl()->set_sizes_contiguous(
      {static_cast<int64_t>(storage->nbytes()) / whole.element_size()});
  return whole;
}

std::vector<std::pair<size_t, at::Tensor>> CudaGraphOps::borrowed_tensors() const {
  std::vector<std::pair<size_t, at::Tensor>> tensors;
  for (size_t index = 0; index < memories_.size(); ++index) {
    auto tensor = memories_[index].use.bytes > 0 ? tensor_of(memories_[index]) : at::Tensor();
    if (tensor.defined()) tensors.emplace_back(index, std::move(tensor));
  }
  return tensors;
}

std::optional<journal::FreedUse> CudaGraphOps::first_freed_use() const {
  std::optional<journal::FreedUse> still_mapped;
  for (const auto& memory : memories_) {
    if (memory.use.bytes == 0 || (!memory.storage.expired() &&
                                  address_of(*memory.storage._unsafe_get_target()) == memory.data))
      continue;
    journal::FreedUse use = memory.use;
    use.is_unmapped = device::cuda::is_unmapped(memory.data) ||
                      device::cuda::is_unmapped(memory.data + use.bytes - 1);
    if (use.is_unmapped) return use;
    if (memory.is_surely_used && !still_mapped) still_mapped = use;
  }
  return still_mapped;
}

CudaGraphOps::Tensors CudaGraphOps::tensors() const {
  Tensors tensors;
  for (const auto& memory : memories_) {
    const at::Tensor tensor = tensor_of(memory);
    tensors.inputs.push_back(memory.made ? at::Tensor() : tensor);
    if (memory.written) tensors.written.push_back(tensor);
  }
  return tensors;
}

}  // namespace torchrepro::recorder
