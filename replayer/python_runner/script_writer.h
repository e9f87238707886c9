#pragma once

#include <string>
#include <vector>

#include "replayer/python_runner/elements.h"
#include "replayer/python_runner/script_case.h"
#include "replayer/python_runner/signature.h"

// Turns a case into the statements of a script, in any language. python_language.cpp and the
// minimizer's C++ exporter each implement Language. This code only builds text, and runs no op.
namespace torchrepro::python_runner {

// The syntax of one language. `device` is a device type, or empty for the CPU.
class Language {
 public:
  Language() = default;
  Language(const Language&) = delete;
  Language& operator=(const Language&) = delete;
  virtual ~Language() = default;

  // These functions return statements.
  [[nodiscard]] virtual std::string assign(const std::string& name,
                                           const std::string& value) const = 0;
  [[nodiscard]] virtual std::string discard(const std::string& value) const = 0;
  // Sets the PyTorch setting `bit` to its value in `all`. Two bits may give the same statement.
  [[nodiscard]] virtual std::string set(Settings bit, Settings all) const = 0;
  [[nodiscard]] virtual std::string set_default_dtype(DType dtype) const = 0;
  // Fails with `message` if the tensor holds a NaN or, unless `nan_only`, an inf.
  [[nodiscard]] virtual std::string require_finite(const std::string& tensor, bool nan_only,
                                                   const std::string& message) const = 0;
  [[nodiscard]] virtual std::string for_each(const std::string& item, const std::string& list,
                                             const std::string& statement) const = 0;

  // The remaining functions return expressions. This one makes a tensor of zeros or ones.
  [[nodiscard]] virtual std::string filled(int value, DType dtype, const Shape& sizes,
                                           const std::string& device) const = 0;
  [[nodiscard]] virtual std::string literal(const std::vector<Element>& elements, DType dtype,
                                            const Shape& sizes,
                                            const std::string& device) const = 0;
  // Loads a snapshot's elements from outside the script. Returns nullopt to get a literal instead.
  [[nodiscard]] virtual std::optional<std::string> stored(const Snapshot& /*snapshot*/,
                                                          const std::string& /*device*/) const {
    return std::nullopt;
  }
  // Makes a view of the storage of `base`, which has the same dtype.
  [[nodiscard]] virtual std::string strided(const std::string& base, const View& view) const = 0;
  // Makes a view of the storage of `base`, which has another dtype.
  [[nodiscard]] virtual std::string reinterpreted(const std::string& base,
                                                  const View& view) const = 0;
  [[nodiscard]] virtual std::string negated(const std::string& tensor) const = 0;
  [[nodiscard]] virtual std::string sparse(const Sparse& sparse,
                                           const std::vector<std::string>& parts) const = 0;

  // Writes any value other than a list or a tensor that has a storage.
  [[nodiscard]] virtual std::string constant(const Value& value,
                                             const Signature::Argument& argument,
                                             const std::string& device) const = 0;
  [[nodiscard]] virtual std::string list(const std::vector<std::string>& items,
                                         const Signature::Argument& argument) const = 0;

  // Calls the op. `arguments` has one expression for each argument of the signature.
  [[nodiscard]] virtual std::string call(const Operator& op, const Signature& signature,
                                         const std::vector<std::string>& arguments) const = 0;
  // Selects one result of an op that returns several.
  [[nodiscard]] virtual std::string result(const std::string& tuple, size_t index) const = 0;
};

// Returns the statements that make the case's inputs and run its ops. Every accelerator in the
// capture is replaced by the case's `device_type`.
std::vector<std::string> write_statements(const ScriptCase& script_case, const Language& language);

// The statements of a case, split into two functions: one makes the inputs, and the other runs the
// ops on those inputs.
struct Functions {
  std::vector<std::string> inputs;      // The body of the first function.
  std::vector<std::string> parameters;  // The names that the first returns and the second takes.
  std::vector<std::string> ops;         // The body of the second function.
  std::vector<std::string> results;     // What the second function returns.
};

// The results are the `wanted` outputs. If that list is empty, they are the results that no later
// op reads.
Functions write_functions(const ScriptCase& script_case, const Language& language,
                          const std::vector<OutputId>& wanted = {});

// Returns the shortest decimal that parses back to this value in this dtype. The value must be
// finite.
std::string shortest_digits(double value, DType dtype);

// Returns a string literal that is valid in Python and C++. Every byte that could end the literal,
// the line or a Markdown code block is escaped in octal.
std::string string_literal(std::string_view text);

// Returns the text's first line as printable ASCII that can neither end a comment nor continue it.
std::string comment_text(std::string_view text);

}  // namespace torchrepro::python_runner
