#include "recorder/collector/rescue/element_types.h"

#include <algorithm>
#include <cstring>

namespace torchrepro::collector {
namespace {

constexpr ElementType kElementTypes[] = {
    {"float64", "F64", 8, 0x7ff0'0000'0000'0000},
    {"float32", "F32", 4, 0x7f80'0000'7f80'0000},
    {"complex64", "C64", 8, 0x7f80'0000'7f80'0000},
    {"bfloat16", "BF16", 2, 0x7f80'7f80'7f80'7f80},
    {"float16", "F16", 2, 0x7c00'7c00'7c00'7c00},
    {"float8_e5m2", "F8_E5M2", 1, 0x7c7c'7c7c'7c7c'7c7c},
    {"float8_e4m3fn", "F8_E4M3", 1, 0x7f7f'7f7f'7f7f'7f7f},
    {"int64", "I64", 8},
    {"int32", "I32", 4},
    {"int16", "I16", 2},
    {"int8", "I8", 1},
    {"uint64", "U64", 8},
    {"uint32", "U32", 4},
    {"uint16", "U16", 2},
    {"uint8", "U8", 1},
    {"bool", "BOOL", 1},
};

}  // namespace

const ElementType* find_element_type(std::string_view torch_name) {
  const auto* found = std::ranges::find(kElementTypes, torch_name, &ElementType::torch_name);
  return found != std::end(kElementTypes) ? found : nullptr;
}

// Adding 1 to an exponent whose bits are all set carries into the sign bit. So one addition tests
// all the elements of a 64-bit word.
bool are_finite(const ElementType& type, std::span<const std::byte> elements) {
  const uint64_t exponents = type.non_finite_bits;
  if (exponents == 0) return true;
  const uint64_t ones = exponents & ~(exponents << 1);
  const uint64_t signs = (exponents << 1) & ~exponents;
  uint64_t sums = 0;
  const auto add = [&](size_t at, size_t size) {
    uint64_t word = 0;
    std::memcpy(&word, &elements[at], size);
    sums |= (word & exponents) + ones;
  };
  size_t at = 0;
  for (; at + sizeof(uint64_t) <= elements.size(); at += sizeof(uint64_t))
    add(at, sizeof(uint64_t));
  if (at < elements.size()) add(at, elements.size() - at);
  return (sums & signs) == 0;
}

}  // namespace torchrepro::collector
