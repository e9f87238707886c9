#include "recorder/collector/graphs/call_sites.h"

#include <algorithm>

#include <nlohmann/json.hpp>

namespace torchrepro::collector {

CallSites::CallSites(const std::string& json) {
  const auto all = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!all.is_object()) return;
  for (const auto& frame : all.at("frames"))
    lines_.push_back(
        {{.file = frame.at(0), .function = frame.at(2), .line = frame.at(1)}, frame.at(3)});
  for (const auto& row : all.at("sites")) {
    Site site{row.at(0), row.at(1), row.at(2)};
    if (site.frames.empty()) continue;
    const Frame& innermost = lines_.at(site.frames.back()).frame;
    site.frames.pop_back();
    sites_.emplace(std::pair(innermost.file, innermost.line), std::move(site));
  }
}

std::vector<Frame> CallSites::stack_of(const Frame& line, std::string_view function) const {
  const auto [first, last] = sites_.equal_range({line.file, line.line});
  const auto calls_it = [&](const auto& entry) { return entry.second.function == function; };
  const bool is_called = std::any_of(first, last, calls_it);
  std::optional<Site> common;
  for (const auto& entry : std::ranges::subrange(first, last)) {
    if (is_called && !calls_it(entry)) continue;
    const Site& site = entry.second;
    if (!common) common = site;
    common->frames.erase(std::ranges::mismatch(common->frames, site.frames).in1,
                         common->frames.end());
    if (common->module != site.module) common->module.clear();
  }
  std::vector<Frame> stack;
  for (const size_t frame : common.value_or(Site()).frames) stack.push_back(lines_.at(frame).frame);
  stack.push_back(line);
  if (common) stack.back().module = common->module;
  return stack;
}

std::vector<std::string> CallSites::calls_on(const Frame& line) const {
  std::vector<std::string> functions;
  for (auto [at, end] = sites_.equal_range({line.file, line.line}); at != end; ++at)
    functions.push_back(at->second.function);
  return functions;
}

}  // namespace torchrepro::collector
