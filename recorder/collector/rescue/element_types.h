#pragma once

#include <cstdint>
#include <span>
#include <string_view>

// The element types that a rescue can hold. It is a constant table, so any thread may read it.
namespace torchrepro::collector {

struct ElementType {
  std::string_view torch_name;
  std::string_view safetensors_name;
  int64_t size = 0;
  // The bits that are all set in a NaN or an infinity, repeated to fill 64 bits. 0 for integers.
  uint64_t non_finite_bits = 0;
};

// Returns the type that torch calls by this name, or null if safetensors has no such type.
const ElementType* find_element_type(std::string_view torch_name);

// Returns whether these elements hold no NaN and no infinity.
bool are_finite(const ElementType& type, std::span<const std::byte> elements);

}  // namespace torchrepro::collector
