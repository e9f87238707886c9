#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Formats and parses text for messages, reports and flags. These functions keep no state, so any
// thread may call them. Text from a capture must go through `printable` or `printable_lines` on its
// way to a terminal.
namespace torchrepro {

inline constexpr std::string_view kSpace = " \t\r\n";

// Returns the text as one line that is safe on a terminal. Control characters, direction overrides
// and invalid UTF-8 are shown as escapes.
std::string printable(std::string_view text);

// Works like `printable`, but keeps line breaks and tabs.
std::string printable_lines(std::string_view text);

// Returns the first line that is not blank, without the space around it.
std::string first_line(std::string_view text);

// Returns the last line that is not blank, without the space around it.
std::string last_line(std::string_view text);

// Returns whether the text is not empty and has only ASCII letters, digits and underscores.
bool is_identifier(std::string_view text);

// Replaces each run of digits by "#", so that messages can be compared apart from their numbers.
std::string without_numbers(std::string_view text);

// Returns whether the first lines of two error messages are equal apart from their numbers.
bool same_but_for_numbers(std::string_view left, std::string_view right);

// Returns the integer that the whole text spells, or nothing.
std::optional<int64_t> parse_integer(std::string_view text);

// Returns a size such as "46 MB". The units are powers of 1000.
std::string format_size(int64_t bytes);

// Returns a count with its noun, such as "1 op" or "2 ops".
std::string count_of(int64_t count, std::string_view noun);

// Reads "512M", "2gb", "2GiB" or "1.5G"; every unit is a power of 1024. Throws InputError.
int64_t parse_size(std::string_view text);

// Reads the value of a `--memory` option. An empty text gives 0. Throws InputError.
int64_t parse_memory(const std::string& text);

// Puts the text in single quotes if a shell would otherwise split or expand it.
std::string shell_quote(std::string_view text);

}  // namespace torchrepro
