#pragma once

#include <map>

#include "formats/trace.h"

namespace torchrepro::collector {

struct TracedLine {
  Frame frame;
  std::string code;  // The line's text, without its indentation.
};

// Inductor's graph has only the innermost line of each op. The graph that Dynamo traced has each
// call with its whole stack and its module, and is joined to it here by that line.
class CallSites {
 public:
  // The JSON is {"frames": [[file, line, function, code]], "sites": [[[frame], module, function]]}.
  // The frames of a site are indices, the outermost first. Without valid JSON there are no sites.
  explicit CallSites(const std::string& json);

  // What all the calls on this line have in common, or all its calls of this function if there are
  // any. The outermost frame comes first, and the line itself last.
  [[nodiscard]] std::vector<Frame> stack_of(const Frame& line, std::string_view function) const;

  // The functions that the line calls.
  [[nodiscard]] std::vector<std::string> calls_on(const Frame& line) const;

  // Every line that is in the stack of any call.
  [[nodiscard]] const std::vector<TracedLine>& lines() const { return lines_; }

 private:
  struct Site {
    std::vector<size_t> frames;
    std::string module;
    std::string function;
  };

  std::vector<TracedLine> lines_;
  std::multimap<std::pair<std::string, int>, Site> sites_;
};

}  // namespace torchrepro::collector
