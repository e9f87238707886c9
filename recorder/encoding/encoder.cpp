#include "recorder/encoding/encoder.h"

#include "base/overloaded.h"
#include "pytorch/ops/sparse.h"

namespace torchrepro::recorder {
namespace {

using journal::Tag;

// The Python number in `x * 2` reaches an op as a tensor, but promotes dtypes as a number does.
[[gnu::noinline]] bool put_wrapped_number(RecordBuffer& out, const c10::TensorImpl& tensor) {
  if (!tensor.is_cpu()) return false;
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

// The item size for each dtype's code. It is 0 for a dtype that a capture cannot hold.
const auto kItemSizes = []() noexcept {
  std::array<uint8_t, static_cast<size_t>(c10::ScalarType::NumOptions)> sizes{};
  for (size_t code = 0; code < sizes.size(); ++code) {
    if (const auto dtype = dtype_from_code(static_cast<int64_t>(code)))
      sizes[code] = info(*dtype).size;
  }
  return sizes;
}();

size_t dtype_code_of(const c10::TensorImpl& tensor) {
  return static_cast<size_t>(tensor.dtype().toScalarType());
}

}  // namespace

[[gnu::hot]] bool is_strided(const c10::TensorImpl& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kExotic{DispatchKey::Python,
                                        DispatchKey::NestedTensor,
                                        DispatchKey::Quantized,
                                        DispatchKey::ZeroTensor,
                                        DispatchKey::Functionalize,
                                        DispatchKey::FuncTorchBatched,
                                        DispatchKey::FuncTorchGradWrapper,
                                        DispatchKey::Batched};
  constexpr c10::DispatchKeySet kDense(DispatchKey::Dense);
  constexpr auto kRelevant = kDense | kExotic | c10::DispatchKeySet(c10::BackendComponent::MetaBit);
  return C10_LIKELY((tensor.key_set() & kRelevant) == kDense) &&
         C10_LIKELY(tensor.unsafe_storage()) && C10_LIKELY(!tensor.has_symbolic_sizes_strides()) &&
         C10_LIKELY(tensor.dim() <= UINT8_MAX) &&
         C10_LIKELY(kItemSizes[dtype_code_of(tensor)] != 0);
}

[[gnu::hot, gnu::flatten]] const std::vector<Use>& Encoder::put(RecordBuffer& out,
                                                                Arguments values) {
  uses_.clear();
  of_tensor_ = named_ = std::nullopt;
  slot_ = 0;
  for (const Argument& value : values) {
    // Tensors are the most common arguments, so they are encoded inline.
    if (const auto* tensor = std::get_if<const at::Tensor*>(&value)) [[likely]] {
      put_tensor_inline(out, **tensor);
    } else {
      put_argument(out, value);
    }
    ++slot_;
  }
  return uses_;
}

[[gnu::hot, gnu::noinline, gnu::flatten]] void Encoder::put_argument(RecordBuffer& out,
                                                                     const Argument& argument) {
  const auto put_integer = [&](int64_t integer) { out.put(Tag::kInteger, integer); };
  const auto put_size = [&](const c10::SymInt& size) {
    size.is_heap_allocated() ? put_boxed(out, size) : put_integer(size.as_int_unchecked());
  };
  const auto put_number = [&](const c10::Scalar* number) {
    if (number->isSymbolic()) return put_boxed(out, *number);
    if (number->type() == c10::kLong)
      return put_integer(*static_cast<const int64_t*>(number->data_ptr()));
    if (number->type() != c10::kDouble) return put_boxed(out, *number);
    out.put(Tag::kReal, *static_cast<const double*>(number->data_ptr()));
  };
  const auto put_one_tensor = [&](const at::Tensor& tensor) { put_tensor(out, tensor); };
  const auto put_list = [&](const auto& items, const auto& put_item) {
    out.put(Tag::kList, static_cast<uint32_t>(items.size()));
    for (const auto& item : items) put_item(item);
  };
  std::visit(Overloaded{
                 [&](std::monostate) { out.put(Tag::kNone); },
                 [&](const at::Tensor* tensor) { put_one_tensor(*tensor); },
                 [&](int64_t integer) { put_integer(integer); },
                 [&](bool flag) { out.put(flag ? Tag::kTrue : Tag::kFalse); },
                 [&](double real) { out.put(Tag::kReal, real); },
                 [&](c10::Device device) {
                   if (!device.is_cpu() && !named_) named_ = device;
                   define(device.type());
                   out.put(Tag::kDevice, device.type(), device.index());
                 },
                 [&](c10::IntArrayRef integers) { put_list(integers, put_integer); },
                 [&](c10::SymIntArrayRef sizes) { put_list(sizes, put_size); },
                 [&](const c10::SymInt* size) { put_size(*size); },
                 put_number,
                 [&](at::TensorList tensors) { put_list(tensors, put_one_tensor); },
                 [&](const at::ITensorListRef* tensors) { put_list(*tensors, put_one_tensor); },
                 [&](std::string_view text) { out.put(Tag::kText, text); },
                 [&](const c10::IValue* value) { put_boxed(out, *value); },
             },
             argument);
}

[[gnu::noinline]] void Encoder::put_boxed(RecordBuffer& out, const c10::IValue& value) {
  if (const Argument unboxed = borrow(value);
      !std::holds_alternative<const c10::IValue*>(unboxed)) {
    put_argument(out, unboxed);
  } else if (value.isList()) {
    const auto items = value.toListRef();
    out.put(Tag::kList, static_cast<uint32_t>(items.size()));
    for (const auto& item : items) put_boxed(out, item);
  } else if (value.isGenerator()) {  // The generator's state goes into a kRandom record.
    out.put(Tag::kNone);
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

[[gnu::noinline, gnu::flatten]] void Encoder::put_tensor(RecordBuffer& out,
                                                         const at::Tensor& tensor) {
  put_tensor_inline(out, tensor);
}

inline void Encoder::put_tensor_inline(RecordBuffer& out, const at::Tensor& tensor) {
  auto* impl = tensor.unsafeGetTensorImpl();
  if (!is_strided(*impl)) [[unlikely]]
    return put_exotic(out, tensor);
  const size_t dtype = dtype_code_of(*impl);
  if (impl->is_wrapped_number() && put_wrapped_number(out, *impl)) [[unlikely]]
    return;
  Tracked& tracked = storages_.track(impl->unsafe_storage());
  if (!tracked.impl().device().is_cpu() && !of_tensor_) [[unlikely]]
    of_tensor_ = impl->device();
  const Range bytes = put_view(out, tracked, geometry_of(*impl, kItemSizes[dtype]),
                               static_cast<DType>(dtype), impl->is_conj(), impl->is_neg());
  uses_.push_back({impl, &tracked, bytes, slot_});
}

[[gnu::noinline]] void Encoder::put_exotic(RecordBuffer& out, const at::Tensor& tensor) {
  if (!tensor.defined()) {
    out.put(Tag::kNone);
  } else if (const auto sparse = ops::split_sparse(tensor);
             sparse && is_strided(*sparse->parts.back().unsafeGetTensorImpl())) {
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

Range Encoder::put_view(RecordBuffer& out, const Tracked& tracked, const Geometry& geometry,
                        DType dtype, bool conjugate, bool negative) {
  const auto device = tracked.impl().device();
  if (!device.is_cpu()) [[unlikely]]
    define(device.type());
  const size_t dims = geometry.sizes.size();
  std::byte* at = RecordBuffer::write(
      out.extend(sizeof(Tag) + sizeof(journal::Tensor) + 2 * dims * sizeof(int64_t)), Tag::kTensor);
  // The struct is built in place, because a copy would stall on the small stores that fill it.
  new (at) journal::Tensor{tracked.id,
                           reinterpret_cast<uint64_t>(tracked.data),
                           geometry.offset,
                           static_cast<int8_t>(device.type()),
                           device.index(),
                           static_cast<uint8_t>(dtype),
                           static_cast<uint8_t>(dims),
                           conjugate,
                           negative};
  at += sizeof(journal::Tensor);
  return extent(geometry, [&](int64_t size, int64_t stride) {
    RecordBuffer::write(at + dims * sizeof(int64_t), stride);
    at = RecordBuffer::write(at, size);
  });
}

[[gnu::noinline]] void Encoder::add_definition(c10::DeviceType type) {
  RecordBuffer record;
  record.start(type, c10::DeviceTypeName(type, /*lower_case=*/true));
  defined_[static_cast<size_t>(type)] = journal_.define(journal::Kind::kDeviceName, record.bytes());
}

}  // namespace torchrepro::recorder
