#pragma once

#include <cstdint>
#include <string_view>

#include "base/sandbox/filter.h"

// Lists the system calls at which a supervised job stops for its supervisor, and builds the seccomp
// filter from that table. The supervised process loads the filter, and the Diverter looks up rows.
namespace torchrepro::sandbox {

enum class CallKind : uint8_t {
  kLookUp,  // The call uses a path, and changes no file.
  kStat,    // The call is a look-up that fills a `struct stat`.
  kStatx,
  kOpen,
  kTruncate,
  kSetAttribute,  // The call sets a mode, an owner, a time or an extended attribute.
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
  kUndivertable,  // The call changes what paths mean, or reaches a file without a path.
  // The remaining kinds stop only an isolated process: see Isolation.
  kReceive,
  kOpenSocket,
  kUseQueue,
};

constexpr int kNoArgument = -1;

// Says which arguments of a system call name a file. Each number is the index of an argument.
struct PathArguments {
  int folder = kNoArgument;  // The descriptor at which a relative path starts.
  int path = kNoArgument;    // If the call takes no path, it acts on the descriptor `folder`.
};

struct CallRow {
  std::string_view names;  // The names of the system calls, separated by spaces.
  CallKind kind;
  PathArguments file = {};
  // The call follows a link at the path's end, unless its flags say otherwise.
  bool follows = false;
  int flags = kNoArgument;
  PathArguments new_name = {};
};

// Returns the row of the system call with this number, or null if the table has none.
const CallRow* row_of_call(int number);

// Returns a filter that stops the process at each call of the table. Calls that could change a file
// unnoticed by the supervisor fail, as they do on an older kernel. If no supervisor is attached,
// the calls of the table fail too.
Filter supervised_calls_filter(bool is_isolated);

}  // namespace torchrepro::sandbox
