#pragma once

#include <optional>
#include <string_view>

#include "formats/trace.h"

// A trace holds a dtype, a layout or a memory format as an integer, and only the op's schema tells
// it from any other. Reports and exports get their names here.
namespace torchrepro::ops {

struct EnumeratorNames {
  std::string_view python;  // As in `torch.float32`.
  std::string_view cpp;     // As in `at::kFloat`.
};

// `type` is as a schema spells it: "ScalarType", "Layout" or "MemoryFormat". Nothing for any other.
std::optional<EnumeratorNames> enumerator_names(std::string_view type, int64_t code);

// The same for a parameter of an op. Nothing if this torch does not have that op.
std::optional<EnumeratorNames> enumerator_names(const Operator& op, std::string_view parameter,
                                                int64_t code);

// The number of the dtype, layout or memory format that Python calls `torch.<name>`.
std::optional<int64_t> enumerator_code(std::string_view name);

int64_t layout_code(SparseLayout layout);

}  // namespace torchrepro::ops
