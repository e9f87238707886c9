#pragma once

#include <unordered_map>

#include "recorder/encoding/encoder.h"
#include "recorder/encoding/hooked_op.h"

namespace torchrepro::recorder {

// The ops that went into one CUDA graph, and the storages that they use. The Recording adds them
// under its lock while the graph is captured, and unseen_kernels.h enters each launch in the trace.
// It keeps no tensor alive.
class CudaGraphOps {
 public:
  // `record` is the body of the op's kBegin or kEnd record.
  void add_start(const HookedOp& op, std::span<const std::byte> record,
                 const std::vector<Use>& arguments);
  void add_end(const HookedOp& op, std::span<const std::byte> record,
               const std::vector<Use>& results);

  // For a graph of which some op is missing, or that may hold another graph's ops.
  void mark_incomplete() { complete_ = false; }
  void note_step() { ends_step_ = true; }

  // Call it once, when the capture has ended. Returns the body of its journal::Graph.
  Bytes finish();

  // The tensors of one launch. One that has been freed, or that the graph makes, is undefined.
  struct Tensors {
    std::vector<at::Tensor> inputs;
    std::vector<at::Tensor> written;
  };
  [[nodiscard]] Tensors tensors() const;

  [[nodiscard]] bool is_complete() const { return complete_; }
  [[nodiscard]] bool ends_step() const { return ends_step_; }
  [[nodiscard]] int64_t op_count() const { return op_count_; }

 private:
  struct Memory {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    // Unlike the storage, the tensor knows its shape and whether it is a weight.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    const std::byte* data;
    c10::ScalarType dtype;
    bool made;  // By one of the graph's ops.
    bool written = false;
    std::vector<uint64_t> ids;
  };

  Memory& memory_of(const Use& use, bool is_result);
  void add_record(journal::Kind kind, std::span<const std::byte> record);
  static at::Tensor tensor_of(const Memory& memory);

  std::vector<Memory> memories_;
  std::unordered_map<const c10::StorageImpl*, size_t> index_;
  RecordBuffer records_;
  int64_t op_count_ = 0;
  bool complete_ = true;
  bool ends_step_ = false;
};

}  // namespace torchrepro::recorder
