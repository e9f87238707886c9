#include "pytorch/device/tensors.h"

namespace torchrepro::device {

at::Tensor tensor_over(c10::Storage storage, c10::ScalarType dtype) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(dtype, c10::kStrided, storage.device()));
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys,
                                                  c10::scalarTypeToTypeMeta(dtype));
}

at::Tensor borrow_bytes(const void* memory, int64_t size, c10::Device device) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), size,
                       c10::DataPtr(const_cast<void*>(memory), device));
  auto tensor = tensor_over(std::move(storage), c10::kByte);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({size});
  return tensor;
}

}  // namespace torchrepro::device
