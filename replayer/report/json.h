#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>

#include "replayer/analysis/verdict.h"

// Findings as the JSON that commands print. A field keeps its name and meaning in every later
// release: docs/commands.md lists them.
namespace torchrepro {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

void print_json(const Json& object);

// The history of losses, the oldest first.
Json losses_json(const Capture& capture);

Json loader_json(const Loader& loader);
Json sample_json(const SampleDescription& sample);

// The object that `replay --json` prints.
Json replay_json(const Capture& capture, const Diagnosis& diagnosis);

// And that of `compare --json`.
Json comparison_json(const Capture& capture, const Modes& modes, Verdict verdict);

}  // namespace torchrepro
