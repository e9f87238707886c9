#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <string>

// Validators for flags, and the messages for usage errors. They replace CLI11's own, which read
// "010" as an octal number and list unexpected words in reverse.
namespace torchrepro::cli {

// Accepts a decimal integer in this range, with any leading zeros. Pass it to Option::transform.
CLI::Validator decimal_integer(int64_t least, int64_t most);

// Accepts a positive decimal number of seconds. Pass it to Option::check.
CLI::Validator decimal_seconds();

// Says what is wrong with the command line, and where to find help. If the first word is no
// command, the message suggests the command that was probably meant.
std::string describe_usage_error(const CLI::App& app, const CLI::ParseError& error);

}  // namespace torchrepro::cli
