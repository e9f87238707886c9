#pragma once

#include <cstdint>
#include <string>

// Bounds the work and memory that an untrusted capture can cause. Commands adjust the limits from
// their flags, and the code that opens a capture or an archive enforces them.
namespace torchrepro {

// The defaults lie well above what real captures need.
struct Limits {
  int64_t ops = 5'000'000;
  int64_t rank = 255;
  int64_t nesting = 8;
  int64_t trace_bytes = int64_t{1} << 30;     // The trace, unpacked.
  int64_t tensor_bytes = int64_t{256} << 30;  // Any one tensor, and all saved bytes together.
  int64_t expansion = 1000;  // How many times its own size the trace may unpack to.
  int64_t archive = 100;     // The same for a .gz or .zip, whose captures are packed already.
};

// Applies "ops=9000000" or "tensors=1T". Throws InputError.
void set_limit(Limits& limits, std::string_view setting);

// The most that so many bytes of a trace or an archive may unpack to. Small inputs get a fixed
// minimum.
int64_t most_unpacked(int64_t packed, int64_t times);

// The error message: "its trace has 9 ops, over the limit of 5. If you trust it, pass ..."
std::string over_limit(const std::string& subject, const std::string& unit, uint64_t found,
                       uint64_t limit, std::string_view name);

// The same for a part that unpacks to more than `most_unpacked`.
std::string over_expansion(const std::string& subject, int64_t times, std::string_view name);

}  // namespace torchrepro
