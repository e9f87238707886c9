#include "pytorch/ops/text_arguments.h"

#include <algorithm>
#include <regex>

#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

struct TextChoices {
  std::string_view parameter;
  const char* pattern;
};

// Each row gives a parameter's name, and a regular expression for the texts that PyTorch defines
// for it. The op is not part of the key, because ATen uses these names consistently.
constexpr TextChoices kTextChoices[] = {
    {"activation", "none|relu|silu"},
    {"algorithm", "largest_(abs_)?values_greedy"},
    {"api_name",
     R"((torch\.)?(linalg[._])?(cholesky(_inverse)?|inv|inverse|solve|svd|eigh?|eigvalsh?|lstsq|)"
     R"(lu|lu_factor|ldl_factor|triangular_solve)(_ex)?)"},
    {"approximate", "none|tanh"},
    {"driver", "gels[yds]?|gesvd[ja]?"},
    {"indexing", "ij|xy"},
    {"interpolation", "linear|lower|higher|midpoint|nearest"},
    {"mode", "reduced|complete|r|constant|reflect|replicate|circular"},
    {"norm", "forward|backward|ortho"},
    {"ord", "fro|nuc"},
    {"p", "fro|nuc"},
    {"pad_mode", "constant|reflect|replicate|circular"},
    {"padding", "valid|same"},
    {"padding_side", "left|right"},
    {"reduce", "sum|prod|mean|a?max|a?min|add|multiply"},
    {"rounding_mode", "trunc|floor"},
    {"side", "left|right"},
    {"UPLO", "[LUlu]"},
};

bool is_known_choice(std::string_view parameter, const std::string& text) {
  constexpr size_t kLongestChoice = 64;
  const auto* row = std::ranges::find(kTextChoices, parameter, &TextChoices::parameter);
  return row != std::end(kTextChoices) && text.size() <= kLongestChoice &&
         std::regex_match(text, std::regex(row->pattern));
}

// Renames the subscripts to a, b, c and so on, in the order of their first use. An invalid
// subscript becomes "?", so the equation stays invalid.
std::string with_renamed_subscripts(std::string equation) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  constexpr std::string_view kPunctuation = ",->. ";
  std::string seen;
  for (char& letter : equation) {
    if (kPunctuation.find(letter) != std::string_view::npos) continue;
    if (kLetters.find(letter) == std::string_view::npos) {
      letter = '?';
      continue;
    }
    if (seen.find(letter) == std::string::npos) seen += letter;
    letter = kLetters[seen.find(letter)];
  }
  return equation;
}

}  // namespace

bool is_equation(const Operator& op, std::string_view parameter) {
  return is_aten(op.name) && parameter == "equation";
}

std::string public_text(const Operator& op, std::string_view parameter, const std::string& text) {
  if (text.empty() || is_known_choice(parameter, text)) return text;
  if (is_equation(op, parameter)) return with_renamed_subscripts(text);
  return parameter == "assert_msg" ? "the_assertion_failed" : "text_left_out";
}

bool has_only_public_texts(const Capture& capture, const Op& op) {
  const Operator& recorded = operator_of(capture, op);
  // Only texts are compared, because an argument that is a NaN would differ from its own copy.
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    const Value& argument = op.arguments[i];
    const auto* list = argument.as<Value::List>();
    const auto is_private = [&](const Value& value) {
      const auto* text = value.as<std::string>();
      return text != nullptr && *text != public_text(recorded, recorded.parameters[i].name, *text);
    };
    if (list != nullptr ? std::ranges::any_of(*list, is_private) : is_private(argument))
      return false;
  }
  return true;
}

}  // namespace torchrepro::ops
