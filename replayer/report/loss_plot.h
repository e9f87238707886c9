#pragma once

#include <string>
#include <vector>

// A small plot for the terminal, in ASCII.
namespace torchrepro {

struct PlotPoint {
  int64_t step;
  double value;
};

// Its lines, with the values on the left and the steps below. A column shows the highest of its
// points, and "!" marks one that is not finite. Empty if no point is finite.
std::string plot(const std::vector<PlotPoint>& points, int rows);

}  // namespace torchrepro
