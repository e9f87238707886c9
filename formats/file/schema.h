#pragma once

// Includes Cap'n Proto and the code generated from capture.capnp. Only the reader and the writer
// include this; all other code uses the plain values of trace.h.

#include <capnp/common.h>

// Cap'n Proto 0.9 relies on C++20 to swap the operands of this comparison, and Clang does not.
#if defined(__clang__) && CAPNP_VERSION < 10000
namespace kj {
inline bool operator==(const char* left, const StringPtr& right) { return right == left; }
}  // namespace kj
#endif

#include <capnp/message.h>
#include <capnp/serialize.h>

#include "formats/file/capture.capnp.h"
