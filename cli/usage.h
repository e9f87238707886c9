#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <string>

// What main.cpp adds to CLI11, which reads "010" as octal and lists unexpected words in reverse.
namespace torchrepro::cli {

// For Option::transform. It accepts a decimal integer in this range, with any leading zeros.
CLI::Validator decimal_integer(int64_t least, int64_t most);

// For Option::check. It accepts a positive decimal number of seconds.
CLI::Validator decimal_seconds();

// For a command line that had words which no option took. A first word that is no command gets the
// command that was probably meant.
std::string describe_unexpected_words(const CLI::App& app);

}  // namespace torchrepro::cli
