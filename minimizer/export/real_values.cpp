#include <fmt/format.h>

#include "base/text.h"
#include "minimizer/export/exporters.h"
#include "minimizer/operands.h"

namespace torchrepro::minimizer {

std::vector<std::string> real_values(const Capture& minimized) {
  std::vector<std::string> tensors;
  for (const auto& op : minimized.ops) {
    const auto& parameters = operator_of(minimized, op).parameters;
    for (const auto& snapshot : op.snapshots) {
      std::string name = "a tensor";
      for (size_t i = 0; i < parameters.size(); ++i) {
        for_each_view(op.arguments[i], [&](const View& view) {
          if (python_runner::without_repeats(view) == snapshot.view)
            name = parameters[i].name == "self" ? "input" : parameters[i].name;
        });
      }
      if (const int64_t count = count_real_values(snapshot); count > 0)
        tensors.push_back(fmt::format("{} ({})", name, count_of(count, "value")));
    }
  }
  return tensors;
}

}  // namespace torchrepro::minimizer
