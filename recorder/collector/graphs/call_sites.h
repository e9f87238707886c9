#pragma once

#include <map>

#include "formats/trace.h"

namespace torchrepro::collector {

// A source line that Dynamo traced.
struct TracedLine {
  Frame frame;
  std::string code;  // The line's text, without its indentation.
};

// Finds the whole call stack for a node of an Inductor graph, while the collector splices the
// graph. Inductor's graph has only the innermost line of each op. The graph that Dynamo traced has
// the whole stack and the module of each call, so the two graphs are joined by that line.
class CallSites {
 public:
  // The JSON is {"frames": [[file, line, function, code]], "sites": [[[frame], module, function]]}.
  // A site lists indices into "frames", the outermost first. Invalid JSON gives no sites.
  explicit CallSites(const std::string& json);

  // Returns the frames that all calls on this line have in common. If the line calls `function`,
  // only those calls count. The outermost frame comes first, and the line itself comes last.
  [[nodiscard]] std::vector<Frame> stack_of(const Frame& line, std::string_view function) const;

  // Returns the names of the functions that the line calls.
  [[nodiscard]] std::vector<std::string> calls_on(const Frame& line) const;

  // Returns every line that is in the stack of any call.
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
