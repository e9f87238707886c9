#pragma once

#include <string>
#include <vector>

#include "replayer/python_runner/elements.h"
#include "replayer/python_runner/script_case.h"
#include "replayer/python_runner/signature.h"

// Turns a minimized case into the statements of a script. The Python and C++ exporters each
// implement Language, and call write_statements. It only builds text, and runs no op.
namespace torchrepro::python_runner {

// How one language writes the parts of a script. Each function returns an expression, unless it
// says otherwise. `device` is empty for the CPU.
class Language {
 public:
  Language() = default;
  Language(const Language&) = delete;
  Language& operator=(const Language&) = delete;
  virtual ~Language() = default;

  // Statements.
  [[nodiscard]] virtual std::string assign(const std::string& name,
                                           const std::string& value) const = 0;
  [[nodiscard]] virtual std::string discard(const std::string& value) const = 0;
  // Gives one switch the value that it has in `all`. Two bits may share a statement.
  [[nodiscard]] virtual std::string set(Settings bit, Settings all) const = 0;
  [[nodiscard]] virtual std::string set_default_dtype(DType dtype) const = 0;
  [[nodiscard]] virtual std::string require_finite(const std::string& tensor, bool nan_only,
                                                   const std::string& message) const = 0;
  [[nodiscard]] virtual std::string for_each(const std::string& item, const std::string& list,
                                             const std::string& statement) const = 0;

  [[nodiscard]] virtual std::string filled(int value, DType dtype, const Shape& sizes,
                                           const std::string& device) const = 0;
  [[nodiscard]] virtual std::string literal(const std::vector<Element>& elements, DType dtype,
                                            const Shape& sizes,
                                            const std::string& device) const = 0;
  // For a language that keeps a snapshot's elements outside the script.
  [[nodiscard]] virtual std::optional<std::string> stored(const Snapshot& /*snapshot*/,
                                                          const std::string& /*device*/) const {
    return std::nullopt;
  }
  // A view of the storage under `base`.
  [[nodiscard]] virtual std::string strided(const std::string& base, const View& view) const = 0;
  [[nodiscard]] virtual std::string reinterpreted(const std::string& base,
                                                  const View& view) const = 0;
  [[nodiscard]] virtual std::string negated(const std::string& tensor) const = 0;
  [[nodiscard]] virtual std::string sparse(const Sparse& sparse,
                                           const std::vector<std::string>& parts) const = 0;

  // Anything but a list or a tensor that has a storage.
  [[nodiscard]] virtual std::string constant(const Value& value,
                                             const Signature::Argument& argument,
                                             const std::string& device) const = 0;
  [[nodiscard]] virtual std::string list(const std::vector<std::string>& items,
                                         const Signature::Argument& argument) const = 0;

  // `arguments` has one expression for each of the signature's.
  [[nodiscard]] virtual std::string call(const Operator& op, const Signature& signature,
                                         const std::vector<std::string>& arguments) const = 0;
  [[nodiscard]] virtual std::string result(const std::string& tuple, size_t index) const = 0;
};

// The statements that make the case's inputs and run its ops. Every accelerator of the capture
// becomes the one that it was shrunk on.
std::vector<std::string> write_statements(const ScriptCase& script_case, const Language& language);

// The same statements as two functions: one makes the inputs, and the other runs the ops on them.
struct Functions {
  std::vector<std::string> inputs;
  std::vector<std::string> parameters;
  std::vector<std::string> ops;
  std::vector<std::string> results;  // The wanted outputs, or else those that no later op reads.
};
Functions write_functions(const ScriptCase& script_case, const Language& language,
                          const std::vector<OutputId>& wanted = {});

// The fewest digits that give this value back in this dtype. It must be finite.
std::string shortest_digits(double value, DType dtype);

// In double quotes, with every byte that could end the literal or the line written in octal.
std::string string_literal(std::string_view text);

// One line of plain ASCII that cannot end a comment or continue it.
std::string comment_text(std::string_view text);

}  // namespace torchrepro::python_runner
