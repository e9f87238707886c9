#include "formats/python_error_text.h"

#include <regex>

#include "base/text.h"

namespace torchrepro {

std::string with_python_type_names(const std::string& error) {
  static const std::pair<std::regex, const char*> renamings[] = {
      {std::regex(R"(\bSparseCUDA(\w{1,16})Type\b)"), "torch.cuda.sparse.$1Tensor"},
      {std::regex(R"(\bSparseCPU(\w{1,16})Type\b)"), "torch.sparse.$1Tensor"},
      {std::regex(R"(\bCUDA(\w{1,16})Type\b)"), "torch.cuda.$1Tensor"},
      {std::regex(R"(\bCPU(\w{1,16})Type\b)"), "torch.$1Tensor"}};
  std::string text = error;
  if (text.find("Type") == std::string::npos) return text;
  for (const auto& [pattern, name] : renamings) text = std::regex_replace(text, pattern, name);
  return text;
}

std::optional<size_t> find_op_error(const std::string& text, const std::string& error) {
  const auto message = with_python_type_names(first_line(error));
  const size_t at = with_python_type_names(text).rfind(message);
  return message.empty() || at == std::string::npos ? std::nullopt : std::optional(at);
}

bool traceback_has_line(const std::string& traceback, const std::string& file, int line) {
  return traceback.find(file + "\", line " + std::to_string(line) + ",") != std::string::npos;
}

}  // namespace torchrepro
