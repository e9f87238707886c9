#include "base/text.h"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace torchrepro {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_word_letter(char letter) {
  return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z') ||
         (letter >= 'A' && letter <= 'Z');
}

std::string_view trimmed(std::string_view text) {
  const size_t begin = text.find_first_not_of(kSpace);
  if (begin == std::string_view::npos) return {};
  return text.substr(begin, text.find_last_not_of(kSpace) + 1 - begin);
}

// Returns the length in bytes of the first character, or 0 if that character is invalid UTF-8 or
// would affect a terminal.
size_t harmless_length(std::string_view text) {
  constexpr size_t kLongestCharacter = 4;
  const auto start = text.substr(0, kLongestCharacter);
  if (utf8::find_invalid(start.begin(), start.end()) == start.begin()) return 0;
  auto end = start.begin();
  const uint32_t point = utf8::unchecked::next(end);
  const auto among = [&](uint32_t first, uint32_t last) { return first <= point && point <= last; };
  const bool is_control = point < 0x20 || among(0x7f, 0x9f);
  const bool changes_layout = among(0x2028, 0x202e) || among(0x2066, 0x2069);
  return is_control || changes_layout ? 0 : end - start.begin();
}

std::string escape(std::string_view text, std::string_view kept) {
  std::string out;
  while (!text.empty()) {
    const size_t length = kept.find(text[0]) != std::string_view::npos ? 1 : harmless_length(text);
    out += length > 0 ? std::string(text.substr(0, length))
                      : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return out;
}

}  // namespace

std::string printable(std::string_view text) { return escape(text, ""); }

std::string printable_lines(std::string_view text) { return escape(text, "\n\t"); }

std::string first_line(std::string_view text) {
  text = trimmed(text);
  return std::string(trimmed(text.substr(0, text.find('\n'))));
}

std::string last_line(std::string_view text) {
  const size_t start = text.rfind('\n', text.find_last_not_of(" \t\r\n"));
  return first_line(start == std::string_view::npos ? text : text.substr(start));
}

bool is_identifier(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, is_word_letter);
}

std::string without_numbers(std::string_view text) {
  std::string out;
  for (const char letter : text) {
    if (!is_digit(letter)) {
      out += letter;
    } else if (!out.ends_with('#')) {
      out += '#';
    }
  }
  return out;
}

bool same_but_for_numbers(std::string_view left, std::string_view right) {
  return without_numbers(first_line(left)) == without_numbers(first_line(right));
}

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

std::string format_size(int64_t bytes) {
  if (bytes < 1000) return count_of(bytes, "byte");
  auto amount = static_cast<double>(bytes) / 1000;
  const char* unit = "kMGTPE";
  for (; amount >= 999.5; ++unit) amount /= 1000;
  return fmt::format("{:.{}f} {}B", amount, amount < 9.95 ? 1 : 0, *unit);
}

std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

int64_t parse_size(std::string_view text) {
  const auto invalid_size = [&] {
    return InputError(
        fmt::format("'{}' is not a size. Write it like 512M, 2G or 1.5GiB.", printable(text)));
  };
  const auto rest = trimmed(text);
  double amount = 0;
  const auto [end, error] =
      std::from_chars(rest.data(), rest.data() + rest.size(), amount, std::chars_format::fixed);
  if (error != std::errc()) throw invalid_size();
  std::string unit(trimmed(rest.substr(end - rest.data())));
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::tolower(c); });
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const auto suffix = unit.substr(1);
    if (power == std::string_view::npos) throw invalid_size();
    if (!suffix.empty() && suffix != "b" && suffix != "i" && suffix != "ib") throw invalid_size();
    amount = std::ldexp(amount, 10 * (static_cast<int>(power) + 1));
  }
  if (!std::isfinite(amount) || amount < 0 || amount > 0x1p62) throw invalid_size();
  return static_cast<int64_t>(amount);
}

int64_t parse_memory(const std::string& text) {
  constexpr int64_t kLeastMemory = 1 << 20;
  if (text.empty()) return 0;
  const int64_t memory = parse_size(text);
  if (memory < kLeastMemory) {
    throw InputError(fmt::format("--memory {} is {}, and the least is 1M. Is the unit missing?",
                                 printable(text), format_size(memory)));
  }
  return memory;
}

std::string shell_quote(std::string_view text) {
  const auto needs_no_quotes = [](char letter) {
    return is_word_letter(letter) || std::string_view("./-+=:,@").find(letter) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, needs_no_quotes)) return std::string(text);
  std::string out = "'";
  for (const char letter : printable(text))
    out += letter == '\'' ? "'\\''" : std::string(1, letter);
  return out + "'";
}

}  // namespace torchrepro
