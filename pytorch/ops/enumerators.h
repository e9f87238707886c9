#pragma once

#include <optional>
#include <string_view>

#include "formats/trace.h"

// Names dtypes, layouts and memory formats, for reports and scripts. A trace holds them as
// integers, and only the op's schema distinguishes them from other integers. Any thread may call
// these functions.
namespace torchrepro::ops {

struct EnumeratorNames {
  std::string_view python;  // As in `torch.float32`.
  std::string_view cpp;     // As in `at::kFloat`.
};

// Returns the names of a value of `type`, which is "ScalarType", "Layout" or "MemoryFormat" as in a
// schema. Returns nullopt for any other type, and for an unknown code.
std::optional<EnumeratorNames> enumerator_names(std::string_view type, int64_t code);

// Looks up the parameter's type in the op's schema, and returns the names of the value. Returns
// nullopt also if the installed torch lacks the op.
std::optional<EnumeratorNames> enumerator_names(const Operator& op, std::string_view parameter,
                                                int64_t code);

// Returns the code of the dtype, layout or memory format that Python calls `torch.<name>`.
std::optional<int64_t> enumerator_code(std::string_view name);

// Returns the value of c10::Layout for a sparse layout.
int64_t layout_code(SparseLayout layout);

}  // namespace torchrepro::ops
