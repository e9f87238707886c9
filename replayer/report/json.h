#pragma once

#include <nlohmann/json.hpp>

#include "replayer/report/op_summary.h"

// Helpers for the JSON that commands print. A key keeps its name and meaning in every later
// release, and docs/commands.md lists the keys. Keys are printed in the order of their insertion.
namespace torchrepro {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// Converts each item, and returns the results as an array.
template <typename Items, typename Convert>
Json json_array(Items&& items, const Convert& convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

// Returns null in place of an empty array.
inline Json null_if_empty(const Json& list) { return list.empty() ? Json() : list; }

// Returns the keys of `before`, then "file" and "line", and then the keys of `after`. The file and
// the line are null for an unknown location.
Json with_location(Json before, const std::optional<SourceLocation>& source,
                   const Json& after = Json::object());

// Returns the text of the statement, or null.
Json statement_json(const std::optional<SourceLocation>& source);

// Returns the object as one line of ASCII, with no line break. Broken UTF-8 is replaced.
std::string dump_json(const Json& object);

void print_json(const Json& object);

}  // namespace torchrepro
