#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// The element types that a capture can hold, with their names and sizes, for code that does not
// include libtorch. It is a constant table, so any thread may read it.
namespace torchrepro {

// An element type, numbered as in c10::ScalarType. Only the types that our code names have an
// enumerator.
enum class DType : uint8_t { kUInt8 = 0, kInt64 = 4, kFloat32 = 6, kFloat64 = 7, kBool = 11 };

enum class NumberKind : uint8_t { kBool, kInteger, kFloat, kComplex };

struct DTypeInfo {
  uint8_t code;
  std::string_view name;      // As in `torch.float32`.
  std::string_view cpp_name;  // As in `at::kFloat`.
  int64_t size;
  NumberKind kind;
};

// Returns the dtype with this code, or nothing if a capture cannot hold that type. Quantized and
// sub-byte types are not supported.
std::optional<DType> dtype_from_code(int64_t code);

const DTypeInfo& info(DType dtype);

// Returns whether the values are integers or booleans, which every device computes alike.
bool is_discrete(DType dtype);

}  // namespace torchrepro
