#include "cli/usage.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <vector>

#include "base/text.h"

namespace torchrepro::cli {
namespace {

constexpr size_t kMostTypos = 2;

// Returns the fewest letters to insert, delete or replace to turn one word into the other.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> distances(to.size() + 1);
  std::iota(distances.begin(), distances.end(), 0);
  for (const char letter : from) {
    size_t diagonal = distances[0]++;
    for (size_t i = 1; i <= to.size(); ++i) {
      const size_t replaced = diagonal + (letter != to[i - 1] ? 1 : 0);
      diagonal = distances[i];
      distances[i] = std::min({replaced, distances[i] + 1, distances[i - 1] + 1});
    }
  }
  return distances.back();
}

// Returns the listed command that the word may be a typo of, or an empty text.
std::string nearest_command(const CLI::App& app, const std::string& word) {
  std::string nearest;
  size_t least = kMostTypos + 1;
  for (const CLI::App* command : app.get_subcommands(nullptr)) {
    const size_t distance = edit_distance(word, command->get_name());
    if (command->get_group().empty() || distance >= least || 2 * distance >= word.size()) continue;
    nearest = command->get_name();
    least = distance;
  }
  return nearest;
}

std::string describe_unexpected_words(const CLI::App& app) {
  const auto words = app.remaining(/*recurse=*/true);
  if (words.empty() || words[0].starts_with('-') || app.remaining().empty())
    return fmt::format("unexpected: {}.", fmt::join(words, " "));
  if (const auto nearest = nearest_command(app, words[0]); !nearest.empty())
    return fmt::format("there is no command `{}`; did you mean `{}`?", words[0], nearest);
  if (words[0].starts_with("python") || words[0] == "torchrun") {
    return fmt::format("there is no command `{}`; did you mean `torchrepro record -- {}`?",
                       words[0], fmt::join(words, " "));
  }
  return fmt::format("there is no command `{}`.", words[0]);
}

}  // namespace

CLI::Validator decimal_integer(int64_t least, int64_t most) {
  const auto normalise = [=](std::string& text) -> std::string {
    const auto number = parse_integer(text);
    if (!number || *number < least || *number > most) {
      return fmt::format("'{}' is not a whole number {}", text,
                         most == INT64_MAX ? fmt::format("of {} or more", least)
                                           : fmt::format("from {} to {}", least, most));
    }
    text = std::to_string(*number);
    return "";
  };
  return {normalise, ""};
}

CLI::Validator decimal_seconds() {
  const auto check = [](const std::string& text) -> std::string {
    double seconds = 0;
    const char* end = text.data() + text.size();
    const bool is_number = std::from_chars(text.data(), end, seconds).ptr == end;
    if (is_number && seconds >= 0.001 && seconds <= 1e9) return "";
    return fmt::format("'{}' is not a number of seconds from 0.001 to 1e9", text);
  };
  return {check, ""};
}

std::string describe_usage_error(const CLI::App& app, const CLI::ParseError& error) {
  const bool has_extras = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
  const auto problem =
      has_extras ? describe_unexpected_words(app) : fmt::format("{}.", error.what());
  const auto chosen = app.get_subcommands();
  return fmt::format("{} See `torchrepro {}--help`.", printable(problem),
                     chosen.empty() ? "" : chosen[0]->get_name() + " ");
}

}  // namespace torchrepro::cli
