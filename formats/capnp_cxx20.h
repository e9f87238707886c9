#pragma once

// The build includes this ahead of Cap'n Proto's headers.
//
// In 0.9 and 0.10, capnp/blob.h compares a C string with a StringPtr, and counts on C++20 to swap
// the two. Since GCC 13 and Clang 16 it does not, because StringPtr also declares `!=`.
#include <capnp/common.h>

#if CAPNP_VERSION >= 9000 && CAPNP_VERSION < 1000000
namespace capnp {

inline bool operator==(const char* left, const kj::StringPtr& right) {
  return right == kj::StringPtr(left);
}

}  // namespace capnp
#endif
