#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/trace.h"

// Matches a recorded op's arguments to its schema in the installed torch, for the script writer and
// the minimizer. These functions run no kernel, so the command's own process may call them.
namespace torchrepro::python_runner {

// A recorded call, with its arguments in the order of the installed torch's schema.
struct Signature {
  struct Argument {
    std::string name;
    std::string type;  // The value's type, or a list's item type: "Tensor", "int", "ScalarType".
    bool optional = false;
    bool optional_items = false;  // The value is a list whose items may be None.
    bool keyword_only = false;
    bool is_default = false;            // The value equals the schema's default.
    std::optional<size_t> recorded_at;  // The index in Op::arguments, if the capture has it.
    Value value;
  };

  std::vector<Argument> arguments;
  std::vector<bool> result_is_list;  // Has one entry for each result.

  [[nodiscard]] bool is_optional(size_t recorded_at) const;
  [[nodiscard]] const Argument* find(std::string_view name) const;
};

// Returns true if a replay would run the op. A script must not call an op that a replay would skip.
bool may_be_exported(const Operator& op);

// Returns true if the op is implemented by calling other ops, and so checks its arguments before
// any kernel runs. Throws if the installed torch lacks the op.
bool is_composite(const Operator& op);

// Throws if the installed torch lacks the op.
Signature signature_of(const Capture& capture, const Op& op);

}  // namespace torchrepro::python_runner
