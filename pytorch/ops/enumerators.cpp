#include "pytorch/ops/enumerators.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace torchrepro::ops {
namespace {

// In both tables, row i has the Python and the C++ name of the enumerator whose value is i.
constexpr EnumeratorNames kLayouts[] = {{"strided", "kStrided"},      {"sparse_coo", "kSparse"},
                                        {"sparse_csr", "kSparseCsr"}, {"_mkldnn", "kMkldnn"},
                                        {"sparse_csc", "kSparseCsc"}, {"sparse_bsr", "kSparseBsr"},
                                        {"sparse_bsc", "kSparseBsc"}, {"jagged", "kJagged"}};
constexpr EnumeratorNames kMemoryFormats[] = {{"contiguous_format", "MemoryFormat::Contiguous"},
                                              {"preserve_format", "MemoryFormat::Preserve"},
                                              {"channels_last", "MemoryFormat::ChannelsLast"},
                                              {"channels_last_3d", "MemoryFormat::ChannelsLast3d"}};

}  // namespace

std::optional<EnumeratorNames> enumerator_names(std::string_view type, int64_t code) {
  const std::span<const EnumeratorNames> names =
      type == "Layout"         ? std::span<const EnumeratorNames>(kLayouts)
      : type == "MemoryFormat" ? std::span<const EnumeratorNames>(kMemoryFormats)
                               : std::span<const EnumeratorNames>();
  if (type == "ScalarType") {
    if (const auto dtype = dtype_from_code(code))
      return EnumeratorNames{info(*dtype).name, info(*dtype).cpp_name};
  }
  return code >= 0 && code < std::ssize(names) ? std::optional(names[code]) : std::nullopt;
}

std::optional<int64_t> enumerator_code(std::string_view name) {
  for (const char* type : {"ScalarType", "Layout", "MemoryFormat"}) {
    for (int64_t code = 0; code < static_cast<int64_t>(c10::ScalarType::NumOptions); ++code) {
      const auto names = enumerator_names(type, code);
      if (names && names->python == name) return code;
    }
  }
  return std::nullopt;
}

int64_t layout_code(SparseLayout layout) {
  constexpr int64_t kCodes[] = {1, 2, 4, 5, 6};
  return kCodes[static_cast<size_t>(layout)];
}

std::optional<EnumeratorNames> enumerator_names(const Operator& op, std::string_view parameter,
                                                int64_t code) {
  const auto handle = c10::Dispatcher::singleton().findSchema({op.name, op.overload});
  const auto index = handle ? handle->schema().argumentIndexWithName(parameter) : std::nullopt;
  if (!index) return std::nullopt;
  auto type = handle->schema().arguments()[*index].real_type();
  if (type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0);
  return enumerator_names(type->str(), code);
}

}  // namespace torchrepro::ops
