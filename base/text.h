#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Formats and parses text for messages, reports and flags. These keep no state, so any thread may
// call them. Text from a capture must go through `printable` or `printable_lines` on its way to a
// terminal.
namespace torchrepro {

inline constexpr std::string_view kSpace = " \t\r\n";

// One line that is safe on a terminal: control characters, direction overrides and broken UTF-8
// are shown as escapes.
std::string printable(std::string_view text);

// The same, but with line breaks kept.
std::string printable_lines(std::string_view text);

// The first line that is not blank, without the space around it.
std::string first_line(std::string_view text);

// The same for the last.
std::string last_line(std::string_view text);

// Letters, digits and underscores, and not empty.
bool is_identifier(std::string_view text);

// Whether two error messages are equal apart from the numbers in them.
bool same_but_for_numbers(std::string_view left, std::string_view right);

// Nothing unless the whole text is an integer.
std::optional<int64_t> parse_integer(std::string_view text);

// "46 MB"
std::string format_size(int64_t bytes);

// "1 op", "2 ops"
std::string count_of(int64_t count, std::string_view noun);

// Reads "512M", "2gb", "2GiB" or "1.5G"; every unit is a power of 1024. Throws InputError.
int64_t parse_size(std::string_view text);

// Reads the value of a `--memory` option. An empty text gives 0. Throws InputError.
int64_t parse_memory(const std::string& text);

// The text in single quotes if a shell would otherwise split or expand it.
std::string shell_quote(std::string_view text);

}  // namespace torchrepro
