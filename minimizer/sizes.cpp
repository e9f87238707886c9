#include "minimizer/sizes.h"

#include <algorithm>

#include "pytorch/ops/parameters.h"

namespace torchrepro::minimizer {

std::vector<Size> sizes_of(Capture& single) {
  std::vector<Size> sizes;
  Op& op = single.ops[0];
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    Value& argument = op.arguments[i];
    const std::string& name = operator_of(single, op).parameters[i].name;
    const auto add = [&](Value& value) {
      if (auto* view = value.as<View>()) {
        for (size_t dim = 0; dim < view->sizes.size(); ++dim)
          sizes.push_back({view->sizes[dim], &view->sizes[dim], view, dim, nullptr, i});
      } else if (value.as<int64_t>() != nullptr && ops::names_sizes(name)) {
        sizes.push_back({*value.as<int64_t>(), value.as<int64_t>(), nullptr, 0, nullptr, i});
      }
    };
    add(argument);
    auto* list = argument.as<Value::List>();
    if (list == nullptr) continue;
    if (list->size() > 1 && ops::names_counts(name)) {
      sizes.push_back({.length = std::ssize(*list), .list = list, .argument = i});
    } else {
      std::ranges::for_each(*list, add);
    }
  }
  return sizes;
}

}  // namespace torchrepro::minimizer
