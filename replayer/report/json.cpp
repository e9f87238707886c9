#include "replayer/report/json.h"

#include <cstdio>

namespace torchrepro {

Json with_location(Json before, const std::optional<SourceLocation>& source, const Json& after) {
  before["file"] = source ? Json(source->file) : Json();
  before["line"] = source ? Json(source->line) : Json();
  before.update(after);
  return before;
}

Json statement_json(const std::optional<SourceLocation>& source) {
  return source ? or_null(source->statement) : Json();
}

std::string dump_json(const Json& object) {
  return object.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

void print_json(const Json& object) { std::puts(dump_json(object).c_str()); }

}  // namespace torchrepro
