#include "minimizer/order.h"

#include <tuple>

#include "minimizer/operands.h"
#include "pytorch/ops/parameters.h"

namespace torchrepro::minimizer {
namespace {

// As doubles, since a capture may hold any numbers. Each dimension counts beside the elements, so
// that an empty tensor can get smaller too.
struct Bulk {
  double tensors = 0;
  double numbers = 0;

  void add(const Value& value, bool names_sizes) {
    if (const auto* number = value.as<int64_t>(); number != nullptr && names_sizes) {
      numbers += static_cast<double>(std::max<int64_t>(*number, 0));
    } else if (const auto* list = value.as<Value::List>()) {
      tensors += static_cast<double>(list->size());
      for (const Value& item : *list) add(item, names_sizes);
    } else {
      for_each_view(value, [&](const View& view) {
        tensors += 1 + static_cast<double>(element_count(view.sizes));
        for (const int64_t size : view.sizes) tensors += static_cast<double>(size);
      });
    }
  }
};

auto shape_of(const Capture& capture) {
  Bulk bulk;
  for (const Op& op : capture.ops) {
    const auto& parameters = operator_of(capture, op).parameters;
    for (size_t i = 0; i < parameters.size(); ++i)
      bulk.add(op.arguments[i], ops::names_sizes(parameters[i].name));
  }
  return std::tuple(capture.ops.size(), bulk.tensors, bulk.numbers, !is_contiguous_case(capture));
}

// How many tensors are not all zeros or all ones, and how many elements are neither.
std::pair<int64_t, int64_t> values_of(const Capture& capture) {
  std::pair<int64_t, int64_t> count;
  for (const Op& op : capture.ops) {
    for (const Snapshot& snapshot : op.snapshots) {
      if (python_runner::fill_of(snapshot)) continue;
      ++count.first;
      // One stored element may fill the whole tensor.
      count.second +=
          count_real_values(snapshot) * (byte_count(snapshot.view) / snapshot.bytes.size());
    }
  }
  return count;
}

}  // namespace

bool is_smaller(const Capture& left, const Capture& right) {
  const auto left_shape = shape_of(left);
  const auto right_shape = shape_of(right);
  return left_shape != right_shape ? left_shape < right_shape : values_of(left) < values_of(right);
}

}  // namespace torchrepro::minimizer
