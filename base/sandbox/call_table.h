#pragma once

#include <cstdint>
#include <string_view>

#include "base/sandbox/filter.h"

// The system calls at which a supervised job stops for its supervisor, as rows of a table, and the
// seccomp filter that is made from those rows.
namespace torchrepro::sandbox {

enum class CallKind : uint8_t {
  kLookUp,  // Uses a path, and changes no file.
  kStat,    // The same, and fills a `struct stat`.
  kStatx,
  kOpen,
  kTruncate,
  kSetAttribute,  // A mode, an owner, a time or an extended attribute.
  kMake,
  kMakeLink,
  kHardLink,
  kRename,
  kUnlink,
  kRemoveFolder,
  kList,
  kGetFolder,
  kBind,
  kConnect,
  kWrite,
  kMapShared,
  kUndivertable,  // Changes what paths mean, or reaches a file without one.
  // The rest stop only a process that is isolated: see Isolation.
  kReceive,
  kOpenSocket,
  kUseQueue,
};

constexpr int kNoArgument = -1;

// Each number is the index of an argument.
struct PathArguments {
  int folder = kNoArgument;  // The descriptor at which a relative path starts.
  int path = kNoArgument;    // Without a path, the call acts on that descriptor.
};

struct CallRow {
  std::string_view names;  // Separated by spaces.
  CallKind kind;
  PathArguments file = {};
  bool follows = false;  // A link at the path's end, unless the flags say otherwise.
  int flags = kNoArgument;
  PathArguments new_name = {};
};

// Null if the table has no such call.
const CallRow* row_of_call(int number);

// Stops the process at each call of the table. Calls that could change a file in a way that the
// supervisor cannot see fail, as they do on an older kernel. Without a supervisor, all of them
// fail.
Filter supervised_calls_filter(bool is_isolated);

}  // namespace torchrepro::sandbox
