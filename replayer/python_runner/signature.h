#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/trace.h"

// Matches a recorded op's arguments to its schema in the installed torch, for the exporters and
// `drop_arguments`. It runs no kernel, so the minimizer's own process may call it.
namespace torchrepro::python_runner {

// An op's call as this torch's schema has it, in plain values.
struct Signature {
  struct Argument {
    std::string name;
    std::string type;  // Of the value or its items: "Tensor", "int", "ScalarType" and so on.
    bool optional = false;
    bool optional_items = false;
    bool keyword_only = false;
    bool is_default = false;
    std::optional<size_t> recorded_at;
    Value value;
  };

  std::vector<Argument> arguments;
  std::vector<bool> result_is_list;  // One for each result.

  [[nodiscard]] bool is_optional(size_t recorded_at) const;
  [[nodiscard]] const Argument* find(std::string_view name) const;
};

// Whether a replay would run the op. A script must not call one that a replay would skip.
bool may_be_exported(const Operator& op);

// Whether the op checks its arguments before any kernel runs. Throws if this torch lacks it.
bool is_composite(const Operator& op);

// Throws if this torch lacks the op.
Signature signature_of(const Capture& capture, const Op& op);

}  // namespace torchrepro::python_runner
