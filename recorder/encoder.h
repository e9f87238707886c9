#pragma once

#include <ATen/core/ivalue.h>

#include <bitset>

#include "recorder/journal.h"
#include "recorder/record_buffer.h"
#include "recorder/storage_table.h"

namespace torchrepro::recorder {

// One strided tensor among an op's arguments or results. The op's stack keeps it alive.
struct Use {
  c10::TensorImpl* tensor;
  Tracked* tracked;
  uint32_t slot;  // Which argument or result it is, or is part of.
};

// Whether a tensor is plain memory that the journal can describe.
bool is_plain(const c10::TensorImpl& tensor);

// The tensor that this is a view of, or else itself.
at::TensorBase base_of(const c10::TensorImpl& impl);

// The device of the first tensor or device argument that is not the CPU.
std::optional<c10::Device> accelerator_of(const std::vector<Use>& uses,
                                          c10::ArrayRef<c10::IValue> arguments);

// Writes arguments and results as the journal's tagged values. Each storage that it finds is
// tracked in the table. Called under the recording's lock; harvest/decoder.h reads what it writes.
class Encoder {
 public:
  Encoder(Journal& journal, StorageTable& storages) : journal_(journal), storages_(storages) {}

  // Returns the tensors that it met, until the next call.
  const std::vector<Use>& put(RecordBuffer& out, c10::ArrayRef<c10::IValue> values);

  void put(RecordBuffer& out, const Tracked& tracked, const View& view);
  void put(RecordBuffer& out, const Tracked& tracked, const c10::TensorImpl& tensor);

 private:
  void put_value(RecordBuffer& out, const c10::IValue& value);
  void put_tensor(RecordBuffer& out, const at::Tensor& tensor);
  void put_list(RecordBuffer& out, c10::ArrayRef<c10::IValue> items);
  void put_view(RecordBuffer& out, const Tracked& tracked, const Geometry& geometry, DType dtype,
                bool conjugate, bool negative);
  void define(c10::DeviceType type);

  Journal& journal_;
  StorageTable& storages_;
  std::vector<Use> uses_;
  uint32_t slot_ = 0;
  std::bitset<c10::COMPILE_TIME_MAX_DEVICE_TYPES> defined_;
};

}  // namespace torchrepro::recorder
