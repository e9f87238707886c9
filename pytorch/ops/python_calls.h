#pragma once

#include <array>
#include <string>
#include <variant>

#include "formats/trace.h"

// Says how people call an op from Python, for the usual spelling of `repro.py` (see
// replayer/python_runner/spellings.h). The tables are constant, so any thread may read them.
namespace torchrepro::ops {

// A keyword argument that has the same name in the op's schema and in Python.
struct Keyword {
  std::string_view name;
  std::string_view usual = "None";             // The Python default, which a call leaves out.
  std::array<std::string_view, 3> words = {};  // The strings that Python takes for 0, 1 and 2.
};

// A call of a function in torch.nn.functional.
struct Functional {
  std::string_view op;
  std::string_view function;
  std::array<std::string_view, 3> positional;  // The op's parameters, in Python's order.
  std::array<Keyword, 4> keywords = {};
};

// A call of a function that takes the arguments of the op's schema.
struct Function {
  std::string path;  // For example, "torch.linalg.cholesky_ex".
};

// A call of a method on the op's first argument. It takes the schema's other arguments.
struct Method {
  std::string name;
};

// Indexing with square brackets. It is an assignment if the op has the argument `values`.
struct Indexing {};

// No usual spelling is known, so the op is called through `torch.ops`.
using NoPythonCall = std::monostate;

using PythonCall = std::variant<NoPythonCall, const Functional*, Function, Method, Indexing>;

PythonCall python_call_of(const Operator& op);

}  // namespace torchrepro::ops
