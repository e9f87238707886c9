#pragma once

// The build includes this ahead of Cap'n Proto's headers.
//
// In 0.9 and 0.10, capnp/blob.h compares a C string with a StringPtr, and counts on C++20 to swap
// the two. GCC 13 and later do not, because StringPtr also declares `!=`.
#include <capnp/common.h>

#if __GNUC__ >= 13 && CAPNP_VERSION >= 9000 && CAPNP_VERSION < 1000000
namespace capnp {

inline bool operator==(const char* left, const kj::StringPtr& right) {
  return right == kj::StringPtr(left);
}

}  // namespace capnp
#endif
