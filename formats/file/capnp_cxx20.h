#pragma once

// Lets newer compilers build older releases of Cap'n Proto. The build includes this header ahead of
// Cap'n Proto's headers.
//
// In 0.9 and 0.10, capnp/blob.h compares a C string with a StringPtr, and relies on C++20 to swap
// the operands. GCC 13 and later do not swap them, because StringPtr also declares `!=`.
#include <capnp/common.h>

#if __GNUC__ >= 13 && CAPNP_VERSION >= 9000 && CAPNP_VERSION < 1000000
namespace capnp {

inline bool operator==(const char* left, const kj::StringPtr& right) {
  return right == kj::StringPtr(left);
}

}  // namespace capnp
#endif
