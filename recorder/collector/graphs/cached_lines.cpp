#include "recorder/collector/graphs/cached_lines.h"

#include <set>

#include "recorder/collector/graphs/rewritten_frames.h"

namespace torchrepro::collector {
namespace {

using FileLine = std::pair<std::string, int>;
using Code = std::pair<std::string, std::string>;  // A function's name and the text of one line.
using Lines = std::map<Code, std::map<FileLine, Frame>>;

FileLine place_of(const Frame& frame) { return {frame.file, frame.line}; }

Code code_of(const Frame& frame, const std::string& text) {
  return {std::string(base_function_name(frame.function)), text};
}

}  // namespace

void update_cached_lines(GraphText& graph, std::span<const TracedLine> traced) {
  if (traced.empty()) return;
  Lines now;
  for (const auto& [frame, text] : traced)
    now[code_of(frame, text)].emplace(place_of(frame), frame);

  // A file is assumed to be unchanged if all of the graph's lines in that file are where they were.
  Lines before;
  std::set<std::string> edited;
  for (const Node& node : graph.nodes) {
    if (node.source.file.empty()) continue;
    const Code code = code_of(node.source, node.code);
    before[code].emplace(place_of(node.source), node.source);
    if (!now[code].contains(place_of(node.source))) edited.insert(node.source.file);
  }

  for (Node& node : graph.nodes) {
    if (!edited.contains(node.source.file)) continue;
    const Code code = code_of(node.source, node.code);
    const auto& old_lines = before[code];
    const auto& new_lines = now[code];
    // Lines with the same code are paired in order, if their number has not changed.
    const auto index = std::distance(old_lines.begin(), old_lines.find(place_of(node.source)));
    node.has_lost_source = old_lines.size() != new_lines.size();
    node.source = node.has_lost_source ? Frame() : std::next(new_lines.begin(), index)->second;
  }
}

}  // namespace torchrepro::collector
