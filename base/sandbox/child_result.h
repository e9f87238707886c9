#pragma once

#include "base/debug_log.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json_values.h"
#include "base/sandbox/child.h"

// Returns a value from a child process (see child.h) to its parent. The encoding is MessagePack,
// which unlike JSON can represent NaN. The child calls send_result and the parent calls
// receive_result, or result_of_child does both. The value's type needs nlohmann's to_json and
// from_json.
namespace torchrepro::sandbox {

inline void send_result(int result_file, const nlohmann::json& value) {
  const auto bytes = nlohmann::json::to_msgpack(value);
  write_fully(result_file, std::as_bytes(std::span(bytes)));
}

inline nlohmann::json receive_result(const Descriptor& result_file) {
  return nlohmann::json::from_msgpack(read_whole(result_file.get()));
}

// Runs `work` in a quiet child, and returns its value. Returns nothing if the child crashes, throws
// or times out. Only an InputError is rethrown.
template <typename Result, typename Work>
std::optional<Result> result_of_child(double timeout, const Work& work) {
  const auto ended = run_in_child(
      [&](int result_file) {
        try {
          send_result(result_file, work());
        } catch (const InputError&) {
          throw;
        } catch (const std::exception& error) {
          debug_log("a child process has no result: {}", error.what());
          send_result(result_file, nullptr);
        }
      },
      timeout, /*quiet=*/true);
  const auto* result_file = std::get_if<Descriptor>(&ended);
  return result_file != nullptr ? receive_result(*result_file).template get<std::optional<Result>>()
                                : std::nullopt;
}

}  // namespace torchrepro::sandbox
