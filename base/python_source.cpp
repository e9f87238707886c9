#include "base/python_source.h"

#include <algorithm>
#include <ranges>
#include <string_view>
#include <utility>

#include "base/distributions.h"
#include "base/text.h"

namespace torchrepro {
namespace {

constexpr size_t kLongestLine = 200;
constexpr size_t kMostLines = 20;

// Takes the lines of a file in order, and reports whether the statement continues after each.
class StatementScanner {
 public:
  bool continues_after(std::string_view line) {
    line = line.substr(0, line.find_last_not_of("\r\n") + 1);
    bool escaped_newline = false;
    while (!line.empty() && (line[0] != '#' || !quote_.empty())) {
      escaped_newline = line == "\\";
      line.remove_prefix(std::min(consume(line), line.size()));
    }
    if (quote_.size() == 1 && !escaped_newline) quote_.clear();
    return escaped_newline || open_brackets_ > 0 || !quote_.empty();
  }

 private:
  // Scans one token at the start of the text, and returns the token's length.
  size_t consume(std::string_view text) {
    const char first = text[0];
    if (first == '\\') return 2;
    if (!quote_.empty()) return text.starts_with(quote_) ? std::exchange(quote_, {}).size() : 1;
    if (first == '"' || first == '\'') {
      quote_.assign(text.starts_with(std::string(3, first)) ? 3 : 1, first);
      return quote_.size();
    }
    if (first == '(' || first == '[' || first == '{') ++open_brackets_;
    if ((first == ')' || first == ']' || first == '}') && open_brackets_ > 0) --open_brackets_;
    return 1;
  }

  std::string quote_;  // The quotes that will close the open string. Empty outside a string.
  int open_brackets_ = 0;
};

std::string_view without_indentation(std::string_view line, size_t indentation) {
  line = line.substr(0, line.find_last_not_of(kSpace) + 1);
  line.remove_prefix(std::min({indentation, line.find_first_not_of(kSpace), line.size()}));
  return line.substr(0, kLongestLine);
}

}  // namespace

PythonSource::PythonSource(std::vector<std::string> lines) : lines_(std::move(lines)) {
  StatementScanner scanner;
  for (size_t at = 0; at < lines_.size(); ++at) {
    if (!scanner.continues_after(lines_[at])) starts_.push_back(at + 1);
  }
}

std::string PythonSource::statement_at(int line) const {
  if (line < 1 || line > std::ssize(lines_)) return "";
  const size_t wanted = line - 1;
  const auto next = std::ranges::upper_bound(starts_, wanted);
  const size_t first = *std::prev(next);
  const size_t end = next != starts_.end() ? *next : lines_.size();
  const bool starts_early = end - first > kMostLines && wanted - first > kMostLines / 2;
  const size_t shown_from = starts_early ? wanted - kMostLines / 2 : first;
  const size_t shown_to = std::min(end, shown_from + kMostLines);
  const size_t indentation = lines_[first].find_first_not_of(kSpace);
  std::string text = starts_early ? "...\n" : "";
  for (size_t at = shown_from; at < shown_to; ++at) {
    text.append(at > shown_from ? "\n" : "").append(without_indentation(lines_[at], indentation));
  }
  return shown_to < end ? text + "\n..." : text;
}

bool PythonSource::are_in_one_loop(int line, int other_line) const {
  const auto [first, last] = std::minmax({line - 1, other_line - 1});
  size_t indentation = SIZE_MAX;  // The least of the statements that have been passed.
  for (const size_t start : std::views::reverse(starts_)) {
    if (std::cmp_greater(start, last) || start >= lines_.size()) continue;
    const size_t own = lines_[start].find_first_not_of(kSpace);
    if (own >= indentation || lines_[start][own] == '#') continue;
    indentation = own;
    if (std::cmp_greater(start, first)) continue;
    const auto text = std::string_view(lines_[start]).substr(own);
    if (text.starts_with("def ") || text.starts_with("async def ")) return false;
    if (text.starts_with("for ") || text.starts_with("while ") || text.starts_with("async for "))
      return true;
  }
  return false;
}

bool is_generated_by_fx(std::string_view file) { return file.starts_with("<eval_with_key>"); }

bool is_installed(std::string_view file, std::string_view standard_library) {
  const auto has = [&](std::string_view part) { return file.find(part) != std::string_view::npos; };
  return has("/site-packages/") || has("/dist-packages/") || has("/torchinductor_") ||
         file.starts_with("<frozen ") || is_generated_by_fx(file) ||
         (!standard_library.empty() && file.starts_with(std::string(standard_library) + "/")) ||
         belongs_to_distribution(file);
}

}  // namespace torchrepro
