#include "formats/dtype.h"

#include <array>

namespace torchrepro {
namespace {

using enum NumberKind;

constexpr DTypeInfo kRows[] = {
    {0, "uint8", "kByte", 1, kInteger},
    {1, "int8", "kChar", 1, kInteger},
    {2, "int16", "kShort", 2, kInteger},
    {3, "int32", "kInt", 4, kInteger},
    {4, "int64", "kLong", 8, kInteger},
    {5, "float16", "kHalf", 2, kFloat},
    {6, "float32", "kFloat", 4, kFloat},
    {7, "float64", "kDouble", 8, kFloat},
    {8, "complex32", "kComplexHalf", 4, kComplex},
    {9, "complex64", "kComplexFloat", 8, kComplex},
    {10, "complex128", "kComplexDouble", 16, kComplex},
    {11, "bool", "kBool", 1, kBool},
    {15, "bfloat16", "kBFloat16", 2, kFloat},
    {23, "float8_e5m2", "kFloat8_e5m2", 1, kFloat},
    {24, "float8_e4m3fn", "kFloat8_e4m3fn", 1, kFloat},
    {25, "float8_e5m2fnuz", "kFloat8_e5m2fnuz", 1, kFloat},
    {26, "float8_e4m3fnuz", "kFloat8_e4m3fnuz", 1, kFloat},
    {27, "uint16", "kUInt16", 2, kInteger},
    {28, "uint32", "kUInt32", 4, kInteger},
    {29, "uint64", "kUInt64", 8, kInteger},
    {44, "float8_e8m0fnu", "kFloat8_e8m0fnu", 1, kFloat},
};

constexpr auto kByCode = [] {
  std::array<const DTypeInfo*, 64> table{};
  for (const auto& row : kRows) table.at(row.code) = &row;
  return table;
}();

}  // namespace

std::optional<DType> dtype_from_code(int64_t code) {
  if (code < 0 || code >= std::ssize(kByCode) || kByCode[code] == nullptr) return std::nullopt;
  return static_cast<DType>(code);
}

const DTypeInfo& info(DType dtype) { return *kByCode[static_cast<size_t>(dtype)]; }

bool is_discrete(DType dtype) { return info(dtype).kind == kBool || info(dtype).kind == kInteger; }

}  // namespace torchrepro
