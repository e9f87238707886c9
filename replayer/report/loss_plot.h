#pragma once

#include <string>
#include <vector>

// Draws a loss curve, a learning rate or the growth of memory in ASCII.
namespace torchrepro {

struct PlotPoint {
  int64_t step;
  double value;
};

// Returns the plot's lines, with the values on the left and the steps below. A column shows the
// highest of its points, and "!" marks a column with a NaN or an inf. The result is empty if no
// point is finite. Unless `is_linear`, values that span a wide range get a logarithmic scale.
std::string plot(const std::vector<PlotPoint>& points, int rows, std::string_view unit = "steps",
                 bool is_linear = false);

}  // namespace torchrepro
