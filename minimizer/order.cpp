#include "minimizer/order.h"

#include <tuple>

#include "minimizer/operands.h"
#include "pytorch/ops/parameters.h"

namespace torchrepro::minimizer {
namespace {

// Adds up the sizes in a case's arguments. It sums in double, because integers from a capture could
// overflow.
struct SizeTotals {
  double tensors = 0;  // Grows with the number of tensors, list items and elements.
  double numbers = 0;  // The sum of the integer arguments that give sizes.

  void add(const Value& value, bool names_sizes) {
    if (const auto* number = value.as<int64_t>(); number != nullptr && names_sizes) {
      numbers += static_cast<double>(std::max<int64_t>(*number, 0));
    } else if (const auto* list = value.as<Value::List>()) {
      tensors += static_cast<double>(list->size());
      for (const Value& item : *list) add(item, names_sizes);
    } else {
      for_each_view(value, [&](const View& view) {
        tensors += 1 + static_cast<double>(element_count(view.sizes));
        // Each dimension counts too, so that an empty tensor can still get smaller.
        for (const int64_t size : view.sizes) tensors += static_cast<double>(size);
      });
    }
  }
};

auto shape_key(const Capture& capture) {
  SizeTotals totals;
  for (const Op& op : capture.ops) {
    const auto& parameters = operator_of(capture, op).parameters;
    for (size_t i = 0; i < parameters.size(); ++i)
      totals.add(op.arguments[i], ops::names_sizes(parameters[i].name));
  }
  return std::tuple(capture.ops.size(), totals.tensors, totals.numbers,
                    !is_contiguous_case(capture));
}

// Counts the tensors that are not all zeros or all ones, and the elements that are neither 0 nor 1.
std::pair<int64_t, int64_t> value_key(const Capture& capture) {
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
  const auto left_shape = shape_key(left);
  const auto right_shape = shape_key(right);
  return left_shape != right_shape ? left_shape < right_shape : value_key(left) < value_key(right);
}

}  // namespace torchrepro::minimizer
