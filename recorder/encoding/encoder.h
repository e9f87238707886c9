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
  Range bytes;    // Its extent in its storage.
  uint32_t slot;  // Which argument or result it is, or is part of.
};

// Whether a tensor is plain memory that the journal can describe.
bool is_strided(const c10::TensorImpl& tensor);

// Writes arguments and results as the journal's tagged values. Each storage that it finds is
// tracked in the table. Called under the recording's lock; collector/decoder.h reads what it
// writes.
class Encoder {
 public:
  Encoder(Journal& journal, StorageTable& storages) : journal_(journal), storages_(storages) {
    define(c10::kCPU);
  }

  // Returns the tensors that it met, until the next call.
  const std::vector<Use>& put(RecordBuffer& out, Arguments values);

  // Of those values, the device of the first tensor that is not on the CPU, or else the first such
  // device.
  [[nodiscard]] std::optional<c10::Device> accelerator() const {
    return of_tensor_ ? of_tensor_ : named_;
  }

  void put(RecordBuffer& out, const Tracked& tracked, const View& view);
  void put(RecordBuffer& out, const Tracked& tracked, const c10::TensorImpl& tensor);

 private:
  void put_argument(RecordBuffer& out, const Argument& argument);
  void put_boxed(RecordBuffer& out, const c10::IValue& value);
  void put_tensor(RecordBuffer& out, const at::Tensor& tensor);
  void put_tensor_inline(RecordBuffer& out, const at::Tensor& tensor);
  void put_exotic(RecordBuffer& out, const at::Tensor& tensor);
  // Returns the view's extent.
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
