#include "cli/start_error.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/text.h"

namespace torchrepro::cli {

std::string describe_start_error(const std::vector<std::string>& command, int error) {
  const std::string& program = command[0];
  const auto suggest = [&](std::string_view problem, std::string_view prefix) {
    return fmt::format("cannot run {}: {}; did you mean `{}{}`?", program, problem, prefix,
                       shell_quote(program));
  };
  std::error_code unknown;
  if (std::filesystem::is_regular_file(program, unknown)) {
    if (program.ends_with(".py")) return suggest("it is a Python script", "python ");
    const bool is_executable = ::access(program.c_str(), X_OK) == 0;
    if (is_executable && program.find('/') == std::string::npos)
      return suggest("it is not on PATH", "./");
    if (!is_executable && program.ends_with(".sh")) return suggest("it is not executable", "bash ");
    if (std::string line; is_executable && error == ENOENT &&
                          std::getline(std::ifstream(program), line) && line.starts_with("#!")) {
      return fmt::format("cannot run {}: the interpreter of its first line does not exist: {}",
                         program, line);
    }
  } else if (error == ENOENT && command.size() == 1 && program.find(' ') != std::string::npos) {
    return fmt::format("cannot run '{}': no program has that name. Leave the quotes out.", program);
  }
  return fmt::format("cannot run {}: {}", program, std::strerror(error));
}

}  // namespace torchrepro::cli
