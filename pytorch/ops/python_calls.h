#pragma once

#include <array>
#include <string>
#include <variant>

#include "formats/trace.h"

// How people call an op from Python, for the scripts that `minimize` writes.
namespace torchrepro::ops {

struct Keyword {
  std::string_view name;
  std::string_view usual = "None";             // At this value it is left out.
  std::array<std::string_view, 3> words = {};  // For an integer that Python spells as a word.
};

// A function of torch.nn.functional.
struct Functional {
  std::string_view op;
  std::string_view function;
  std::array<std::string_view, 3> positional;
  std::array<Keyword, 4> keywords = {};
};

// These two take the arguments of the schema.
struct Function {
  std::string path;  // "torch.linalg.cholesky_ex"
};
struct Method {
  std::string name;  // Of the first argument.
};

// Square brackets, with an assignment if the op has the argument `values`.
struct Indexing {};

// Nothing is known of the op, so it is called through torch.ops.
using NoPythonCall = std::monostate;

using PythonCall = std::variant<NoPythonCall, const Functional*, Function, Method, Indexing>;

PythonCall python_call_of(const Operator& op);

}  // namespace torchrepro::ops
