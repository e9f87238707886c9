#include "device/scratch.h"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/argmax.h>
#include <ATen/ops/argmin.h>
#include <ATen/ops/full.h>
#include <c10/core/StreamGuard.h>

#include "device/device.h"
#include "device/tensors.h"

namespace torchrepro::device {

at::Tensor& Scratch::memory_for(c10::Stream stream) {
  auto& memory = memory_[stream];
  if (!memory.defined()) {
    // Word 0 keeps the mark; the other four take extremes.
    memory = at::full({5}, mark_, at::TensorOptions(stream.device()).dtype(at::kLong));
  }
  return memory;
}

void Scratch::start_mark(int64_t* word, c10::Stream stream) {
  const Unobserved unobserved;
  const c10::StreamGuard guard(stream);
  start_copy_to_host(std::as_writable_bytes(std::span(word, 1)),
                     memory_for(stream).const_data_ptr(), stream.device());
}

void Scratch::start_extremes(std::span<std::byte, 32> to, const at::Tensor& tensor) {
  const Unobserved unobserved;
  const auto& memory = memory_for(current_stream(tensor.device()));
  const auto slot = [&](int64_t word, c10::ScalarType dtype) {
    auto view = tensor_over(memory.storage(), dtype);
    view.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(), c10::IntArrayRef(),
                                                      word * 8 / view.element_size());
    return view;
  };
  auto smallest = slot(1, tensor.scalar_type());
  auto largest = slot(2, tensor.scalar_type());
  auto smallest_at = slot(3, at::kLong);
  auto largest_at = slot(4, at::kLong);
  at::aminmax_out(smallest, largest, tensor);
  at::argmin_out(smallest_at, tensor);
  at::argmax_out(largest_at, tensor);
  start_copy_to_host(to, smallest.const_data_ptr(), tensor.device());
}

}  // namespace torchrepro::device
