#include "replayer/report/loss_plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace torchrepro {
namespace {

constexpr size_t kMostColumns = 60;
constexpr double kWidestLinearRatio = 100;

struct Column {
  double highest = -HUGE_VAL;
  bool is_finite = true;
};

}  // namespace

std::string plot(const std::vector<PlotPoint>& points, int rows, std::string_view unit,
                 bool is_linear) {
  std::vector<Column> columns(std::min(points.size(), kMostColumns));
  for (size_t at = 0; at < points.size(); ++at) {
    Column& column = columns[at * columns.size() / points.size()];
    const double value = points[at].value;
    column.is_finite &= std::isfinite(value);
    if (std::isfinite(value)) column.highest = std::max(column.highest, value);
  }
  double bottom = HUGE_VAL;
  double top = -HUGE_VAL;
  for (const Column& column : columns) {
    if (std::isfinite(column.highest)) bottom = std::min(bottom, column.highest);
    top = std::max(top, column.highest);
  }
  if (bottom > top) return "";

  const bool is_logarithmic = !is_linear && bottom > 0 && top > kWidestLinearRatio * bottom;
  // Values are halved so that the difference of two cannot overflow.
  const auto scaled = [&](double value) { return is_logarithmic ? std::log(value) : value / 2; };
  std::vector<std::string> lines(rows, std::string(columns.size(), ' '));
  for (size_t at = 0; at < columns.size(); ++at) {
    if (std::isfinite(columns[at].highest)) {
      const double range = scaled(top) - scaled(bottom);
      const double depth = range > 0 ? (scaled(top) - scaled(columns[at].highest)) / range : 1;
      lines.at(std::lround(depth * (rows - 1)))[at] = '*';
    }
    if (!columns[at].is_finite) lines[0][at] = '!';
  }
  std::string text;
  for (int row = 0; row < rows; ++row) {
    const bool has_number = row == 0 || row == rows - 1;
    text +=
        fmt::format("{:>9} |{}\n", has_number ? fmt::format("{:.3g}", row == 0 ? top : bottom) : "",
                    lines[row]);
  }
  return text + fmt::format("{:>9} +{} {} {} to {}{}", "", std::string(columns.size(), '-'), unit,
                            points.front().step, points.back().step,
                            is_logarithmic ? ", log scale" : "");
}

}  // namespace torchrepro
