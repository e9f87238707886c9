#pragma once

#include <cstdint>
#include <string>

namespace torchrepro {

// What a capture may ask of the machine that opens it. All lie well above real use.
struct Limits {
  int64_t ops = 5'000'000;
  int64_t rank = 255;
  int64_t nesting = 8;
  int64_t trace_bytes = int64_t{1} << 30;     // The trace, unpacked.
  int64_t tensor_bytes = int64_t{256} << 30;  // Any one tensor, and all saved bytes together.
};

// The words of a refusal: "its trace has 9 ops, over the limit of 5."
inline std::string over_limit(const std::string& subject, const std::string& unit, uint64_t found,
                              uint64_t limit) {
  return subject + " has " + std::to_string(found) + " " + unit + ", over the limit of " +
         std::to_string(limit) + ".";
}

}  // namespace torchrepro
