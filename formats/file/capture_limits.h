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
  int64_t trace_bytes = int64_t{1} << 30;  // The size of the unpacked trace.
  // The size of any one tensor, and of all saved bytes together.
  int64_t tensor_bytes = int64_t{256} << 30;
  int64_t expansion = 1000;  // The trace may unpack to this many times its packed size.
  int64_t archive = 100;     // The ratio for a .gz or .zip, whose captures are already packed.
};

// Applies a setting such as "ops=9000000" or "tensors=1T". Throws InputError.
void set_limit(Limits& limits, std::string_view setting);

// Returns how many bytes a trace or an archive of `packed` bytes may unpack to. Small inputs get a
// fixed minimum.
int64_t most_unpacked(int64_t packed, int64_t times);

// Returns a message such as "its trace has 9 ops, over the limit of 5. If you trust it, pass ...".
std::string over_limit(const std::string& subject, const std::string& unit, uint64_t found,
                       uint64_t limit, std::string_view name);

// Returns the message for a trace or an archive that unpacks to more than `most_unpacked` allows.
std::string over_expansion(const std::string& subject, int64_t times, std::string_view name);

}  // namespace torchrepro
