#include "base/assertion.h"

#include <fmt/format.h>

#include <filesystem>

namespace torchrepro {

void fail_assertion(const char* expected, std::source_location where) {
  throw InternalError(fmt::format("{}:{}: expected that {}",
                                  std::filesystem::path(where.file_name()).filename().string(),
                                  where.line(), expected));
}

}  // namespace torchrepro
