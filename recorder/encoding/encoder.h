#pragma once

#include <bitset>

#include "recorder/encoding/argument.h"
#include "recorder/encoding/storage_table.h"
#include "recorder/journal/journal.h"
#include "recorder/journal/record_buffer.h"

namespace torchrepro::recorder {

// One strided tensor among an op's arguments or results. The call keeps it alive.
struct Use {
  c10::TensorImpl* tensor;
  Tracked* tracked;
  Range bytes;    // The tensor's extent in its storage.
  uint32_t slot;  // The index of the argument or result that holds the tensor.
};

// Returns whether the tensor is an ordinary strided tensor with real memory, which the journal can
// describe.
bool is_strided(const c10::TensorImpl& tensor);

// Writes arguments and results as the journal's tagged values, and tracks each storage among them
// in the StorageTable. The Recording calls it under the recording's lock. collector/decoder.h reads
// the encoding.
class Encoder {
 public:
  Encoder(Journal& journal, StorageTable& storages) : journal_(journal), storages_(storages) {
    define(c10::kCPU);
  }

  // Encodes the values, and returns the strided tensors among them. The next call overwrites the
  // result.
  const std::vector<Use>& put(RecordBuffer& out, Arguments values);

  [[nodiscard]] const std::vector<Use>& uses() const { return uses_; }

  // Returns the non-CPU device of the values that were last encoded: the first such device of a
  // tensor, or else the first such device argument.
  [[nodiscard]] std::optional<c10::Device> accelerator() const {
    return of_tensor_ ? of_tensor_ : named_;
  }

  // Encode one view of a tracked storage.
  void put(RecordBuffer& out, const Tracked& tracked, const View& view);
  void put(RecordBuffer& out, const Tracked& tracked, const c10::TensorImpl& tensor);

 private:
  void put_argument(RecordBuffer& out, const Argument& argument);
  void put_boxed(RecordBuffer& out, const c10::IValue& value);
  void put_tensor(RecordBuffer& out, const at::Tensor& tensor);
  void put_tensor_inline(RecordBuffer& out, const at::Tensor& tensor);
  void put_exotic(RecordBuffer& out, const at::Tensor& tensor);
  // Encodes a view, and returns its extent.
  Range put_view(RecordBuffer& out, const Tracked& tracked, const Geometry& geometry, DType dtype,
                 bool conjugate, bool negative);
  void define(c10::DeviceType type) {
    if (!defined_[static_cast<size_t>(type)]) [[unlikely]]
      add_definition(type);
  }
  void add_definition(c10::DeviceType type);

  Journal& journal_;
  StorageTable& storages_;
  std::vector<Use> uses_;
  uint32_t slot_ = 0;
  std::optional<c10::Device> of_tensor_;
  std::optional<c10::Device> named_;
  std::bitset<c10::COMPILE_TIME_MAX_DEVICE_TYPES> defined_;
};

}  // namespace torchrepro::recorder
