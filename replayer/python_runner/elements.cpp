#include "replayer/python_runner/elements.h"

#include <ATen/Dispatch_v2.h>

#include <cstring>

namespace torchrepro::python_runner {
namespace {

// Calls `use` with a value of the C++ type that corresponds to the dtype.
template <typename Use>
auto with_type(DType dtype, const Use& use) {
  return AT_DISPATCH_V2(
      static_cast<c10::ScalarType>(dtype), "element", AT_WRAP([&] { return use(scalar_t{}); }),
      AT_EXPAND(AT_ALL_TYPES_AND_COMPLEX), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES),
      AT_EXPAND(AT_FLOAT8_TYPES), c10::kBool, c10::kHalf, c10::kBFloat16, c10::kComplexHalf);
}

}  // namespace

Element read_element(DType dtype, std::span<const std::byte> bytes) {
  if (dtype == DType::kBool) return bytes[0] != std::byte{0};
  return with_type(dtype, [&]<typename T>(T value) -> Element {
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
    if constexpr (c10::is_complex<T>::value) {
      return std::complex<double>(value.real(), value.imag());
    } else if constexpr (std::is_same_v<T, uint64_t>) {
      return value;
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<int64_t>(value);
    } else {
      return static_cast<double>(value);
    }
  });
}

Bytes element_bytes(DType dtype, int value) {
  return with_type(dtype, [&]<typename T>(T /*type*/) {
    const auto element = static_cast<T>(static_cast<float>(value));
    const auto bytes = std::as_bytes(std::span(&element, 1));
    return Bytes(bytes.begin(), bytes.end());
  });
}

}  // namespace torchrepro::python_runner
