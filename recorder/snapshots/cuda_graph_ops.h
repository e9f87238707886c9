#pragma once

#include <unordered_map>

#include "recorder/encoding/encoder.h"
#include "recorder/encoding/hooked_op.h"

namespace torchrepro::recorder {

// The ops that went into one CUDA graph, and the storages that they use. The Recording adds the ops
// under its lock while the graph is captured, and interception/kernel_launches.h enters each launch
// of the graph in the trace. The object keeps no tensor alive.
class CudaGraphOps {
 public:
  // Add the start and the end of an op. `record` is the body of the op's kBegin or kEnd record.
  void add_start(const HookedOp& op, uint32_t frame, std::span<const std::byte> record,
                 const std::vector<Use>& arguments);
  void add_end(const HookedOp& op, std::span<const std::byte> record,
               const std::vector<Use>& results);

  // Notes that one of the graph's ops is missing, or that the list may hold another graph's ops.
  void mark_incomplete() { complete_ = false; }
  // Notes that the graph holds the end of a training step.
  void note_step() { ends_step_ = true; }

  // The device memory that the ops with marks use. Most of it belongs to no living tensor.
  using MarkedMemory = std::vector<std::pair<c10::Device, std::span<const std::byte>>>;
  void note_marked_op(const std::vector<Use>& arguments);
  [[nodiscard]] const MarkedMemory& marked_memory() const { return marked_memory_; }
  // See GraphMarks::are_conclusive.
  void note_conclusive_marks() { has_conclusive_marks_ = true; }

  // Returns the graph's definition (see journal::Graph). Call it once, when the capture has ended.
  Bytes finish();

  // The tensors of one launch. A tensor is undefined if it has been freed, and an input is also
  // undefined if the graph itself creates it.
  struct Tensors {
    std::vector<at::Tensor> inputs;
    std::vector<at::Tensor> written;
  };
  [[nodiscard]] Tensors tensors() const;

  // Returns the tensors that the job must keep alive for the graph, each with its storage's index.
  [[nodiscard]] std::vector<std::pair<size_t, at::Tensor>> borrowed_tensors() const;
  void note_freed(size_t storage, uint32_t frame) { memories_.at(storage).use.freed_at = frame; }
  // Returns the first use of such a tensor whose memory is unmapped, or else the first by a stock
  // op whose tensor the job has freed. `launch` is left as 0.
  [[nodiscard]] std::optional<journal::FreedUse> first_freed_use() const;

  [[nodiscard]] bool is_complete() const { return complete_; }
  [[nodiscard]] bool ends_step() const { return ends_step_; }
  [[nodiscard]] int64_t op_count() const { return op_count_; }

 private:
  struct Memory {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    // The tensor is remembered too, because it knows its shape and whether it is a weight.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    const std::byte* data;
    c10::ScalarType dtype;
    bool made;  // One of the graph's ops created the storage.
    bool written = false;
    std::vector<uint64_t> ids;
    // The first op that touches the memory. Its `bytes` is 0 unless the job must keep the memory.
    journal::FreedUse use{};
    // A stock op touches the memory. Another kernel may ignore an argument, such as a placeholder.
    bool is_surely_used = false;
  };

  Memory& memory_of(const Use& use, bool is_result);
  void add_record(journal::Kind kind, std::span<const std::byte> record);
  static at::Tensor tensor_of(const Memory& memory);

  std::vector<Memory> memories_;
  std::unordered_map<const c10::StorageImpl*, size_t> index_;
  MarkedMemory marked_memory_;
  RecordBuffer records_;
  int64_t op_count_ = 0;
  bool complete_ = true;
  bool ends_step_ = false;
  bool has_conclusive_marks_ = false;
};

}  // namespace torchrepro::recorder
