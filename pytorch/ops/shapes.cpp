#include "pytorch/ops/shapes.h"

#include <algorithm>

#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

// Gives access to an op's arguments by name. An argument that is absent or has another type reads
// as an empty value or zero.
struct Call {
  const Capture& capture;
  const Op& op;

  template <typename T>
  [[nodiscard]] T get(std::string_view name) const {
    const Value* value = find_argument(capture, op, name);
    return value != nullptr && value->as<T>() != nullptr ? *value->as<T>() : T();
  }

  // Returns a list's integer for one dimension. A list of one item applies to every dimension.
  [[nodiscard]] int64_t along(std::string_view name, size_t dim) const {
    const auto list = get<Value::List>(name);
    const auto* item = list.empty() ? nullptr : list[std::min(dim, list.size() - 1)].as<int64_t>();
    return item != nullptr ? *item : 0;
  }
};

bool convolution_backward(const Call& call) {
  const Shape output = call.get<View>("grad_output").sizes;
  const Shape input = call.get<View>("input").sizes;
  const Shape weight = call.get<View>("weight").sizes;
  if (input.size() < 3 || output.size() != input.size() || weight.size() != input.size())
    return false;
  // A transposed convolution has the shapes of an ordinary convolution, with input and output
  // swapped.
  const bool transposed = call.get<bool>("transposed");
  const Shape& from = transposed ? output : input;
  const Shape& to = transposed ? input : output;
  bool agree =
      from[0] == to[0] && to[1] == weight[0] && from[1] == weight[1] * call.get<int64_t>("groups");
  for (size_t dim = 0; dim + 2 < from.size(); ++dim) {
    const int64_t stride = std::max<int64_t>(call.along("stride", dim), 1);
    const int64_t reach = call.along("dilation", dim) * (weight[dim + 2] - 1) + 1;
    const int64_t travel = from[dim + 2] + 2 * call.along("padding", dim) - reach;
    const int64_t left_over = travel - (to[dim + 2] - 1) * stride;
    agree &= transposed ? left_over == call.along("output_padding", dim)
                        : left_over >= 0 && left_over < stride;
  }
  return agree;
}

struct ShapeRule {
  std::string_view op;
  bool (*agree)(const Call&);
};

// Each row names an op, and the function that says whether the shapes of a call are consistent.
constexpr ShapeRule kShapeRules[] = {{"convolution_backward", convolution_backward}};

}  // namespace

bool has_agreeing_shapes(const Capture& capture, const Op& op) {
  const auto* row =
      std::ranges::find(kShapeRules, table_name(operator_of(capture, op).name), &ShapeRule::op);
  return row == std::end(kShapeRules) || row->agree({capture, op});
}

}  // namespace torchrepro::ops
