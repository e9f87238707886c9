#include "recorder/encoder.h"

#include "ops/sparse.h"

namespace torchrepro::recorder {
namespace {

using journal::Tag;

// The Python number in `x * 2` reaches an op as a tensor, but promotes dtypes as a number does.
bool put_wrapped_number(RecordBuffer& out, const c10::TensorImpl& tensor) {
  const void* data = tensor.data();
  switch (tensor.dtype().toScalarType()) {
    case c10::kDouble: out.put(Tag::kReal).put_raw(data, 8); return true;
    case c10::kLong: out.put(Tag::kInteger).put_raw(data, 8); return true;
    case c10::kUInt64: out.put(Tag::kNatural).put_raw(data, 8); return true;
    case c10::kComplexDouble: out.put(Tag::kComplex).put_raw(data, 16); return true;
    case c10::kBool:
      out.put(*static_cast<const bool*>(data) ? Tag::kTrue : Tag::kFalse);
      return true;
    default: return false;
  }
}

}  // namespace

bool is_plain(const c10::TensorImpl& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kExotic{DispatchKey::Python,
                                        DispatchKey::NestedTensor,
                                        DispatchKey::Quantized,
                                        DispatchKey::ZeroTensor,
                                        DispatchKey::Functionalize,
                                        DispatchKey::FuncTorchBatched,
                                        DispatchKey::FuncTorchGradWrapper,
                                        DispatchKey::Batched};
  return tensor.key_set().has(DispatchKey::Dense) && !tensor.key_set().has_any(kExotic) &&
         tensor.has_storage() && !tensor.is_meta() && !tensor.has_symbolic_sizes_strides() &&
         tensor.dim() <= UINT8_MAX &&
         dtype_from_code(static_cast<int>(tensor.dtype().toScalarType()));
}

at::TensorBase base_of(const c10::TensorImpl& impl) {
  using Handle = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  const at::TensorBase tensor(Handle::reclaim_copy(const_cast<c10::TensorImpl*>(&impl)));
  return tensor.is_view() ? tensor._base() : tensor;
}

std::optional<c10::Device> accelerator_of(const std::vector<Use>& uses,
                                          c10::ArrayRef<c10::IValue> arguments) {
  for (const auto& use : uses) {
    if (!use.tensor->is_cpu()) return use.tensor->device();
  }
  for (const auto& value : arguments) {
    if (value.isDevice() && !value.toDevice().is_cpu()) return value.toDevice();
  }
  return std::nullopt;
}

const std::vector<Use>& Encoder::put(RecordBuffer& out, c10::ArrayRef<c10::IValue> values) {
  uses_.clear();
  for (slot_ = 0; slot_ < values.size(); ++slot_) put_value(out, values[slot_]);
  return uses_;
}

void Encoder::put_value(RecordBuffer& out, const c10::IValue& value) {
  if (value.isTensor()) {
    put_tensor(out, value.toTensor());
  } else if (value.isNone() || value.isGenerator()) {  // A generator's state has its own record.
    out.put(Tag::kNone);
  } else if (value.isInt()) {
    out.put(Tag::kInteger, value.toInt());
  } else if (value.isBool()) {
    out.put(value.toBool() ? Tag::kTrue : Tag::kFalse);
  } else if (value.isDouble()) {
    out.put(Tag::kReal, value.toDouble());
  } else if (value.isList()) {
    put_list(out, value.toListRef());
  } else if (value.isDevice()) {
    const auto device = value.toDevice();
    define(device.type());
    out.put(Tag::kDevice, device.type(), device.index());
  } else if (value.isString()) {
    out.put(Tag::kText, value.toStringRef());
  } else if (value.isUnsigned()) {
    out.put(Tag::kNatural, value.toUInt());
  } else if (value.isComplexDouble()) {
    out.put(Tag::kComplex, value.toComplexDouble().real(), value.toComplexDouble().imag());
  } else {
    out.put(Tag::kOpaque, value.tagKind());
  }
}

void Encoder::put_list(RecordBuffer& out, c10::ArrayRef<c10::IValue> items) {
  out.put(Tag::kList, static_cast<uint32_t>(items.size()));
  for (const auto& item : items) put_value(out, item);
}

void Encoder::put_tensor(RecordBuffer& out, const at::Tensor& tensor) {
  auto* impl = tensor.unsafeGetTensorImpl();
  if (!tensor.defined()) {
    out.put(Tag::kNone);
  } else if (is_plain(*impl)) {
    if (impl->is_wrapped_number() && impl->is_cpu() && put_wrapped_number(out, *impl)) return;
    Tracked& tracked = storages_.track(impl->unsafe_storage());
    uses_.push_back({impl, &tracked, slot_});
    put(out, tracked, *impl);
  } else if (const auto sparse = ops::split_sparse(tensor);
             sparse && is_plain(*sparse->parts.back().unsafeGetTensorImpl())) {
    const auto sizes = tensor.sizes();
    out.put(Tag::kSparse, sparse->layout, sparse->coalesced, static_cast<uint32_t>(sizes.size()));
    out.put_raw(sizes.data(), sizes.size() * sizeof(int64_t));
    out.put(static_cast<uint32_t>(sparse->parts.size()));
    for (const auto& part : sparse->parts) put_tensor(out, part);
  } else {
    out.put(Tag::kOpaque, tensor.is_nested()      ? "nested tensor"
                          : tensor.is_quantized() ? "quantized tensor"
                                                  : "tensor with no plain memory");
  }
}

void Encoder::put(RecordBuffer& out, const Tracked& tracked, const c10::TensorImpl& tensor) {
  put_view(out, tracked, geometry_of(tensor), static_cast<DType>(tensor.dtype().toScalarType()),
           tensor.is_conj(), tensor.is_neg());
}

void Encoder::put(RecordBuffer& out, const Tracked& tracked, const View& view) {
  put_view(out, tracked, {info(view.dtype).size, view.offset, view.sizes, view.strides}, view.dtype,
           view.conjugate, view.negative);
}

void Encoder::put_view(RecordBuffer& out, const Tracked& tracked, const Geometry& geometry,
                       DType dtype, bool conjugate, bool negative) {
  const auto device = tracked.impl().device();
  define(device.type());
  out.put(Tag::kTensor,
          journal::Tensor{tracked.id, geometry.offset, static_cast<int8_t>(device.type()),
                          device.index(),
                          static_cast<uint8_t>(reinterpret_cast<uintptr_t>(tracked.data)),
                          static_cast<uint8_t>(dtype), static_cast<uint8_t>(geometry.sizes.size()),
                          conjugate, negative});
  for (const int64_t size : geometry.sizes) out.put(size);
  for (const int64_t stride : geometry.strides) out.put(stride);
}

void Encoder::define(c10::DeviceType type) {
  if (defined_[static_cast<size_t>(type)]) [[likely]]
    return;
  RecordBuffer record;
  record.start(type, c10::DeviceTypeName(type, /*lower_case=*/true));
  defined_[static_cast<size_t>(type)] = journal_.define(journal::Kind::kDeviceName, record.bytes());
}

}  // namespace torchrepro::recorder
