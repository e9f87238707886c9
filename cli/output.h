#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>

#include "diagnosis/words.h"

namespace torchrepro::cli {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

void print_json(const Json& object);

std::string to_text(const Explanation& explanation);
void print(std::FILE* stream, const Explanation& explanation);

// The object that `replay --json` prints.
Json replay_json(const Capture& capture, const Diagnosis& diagnosis);

}  // namespace torchrepro::cli
