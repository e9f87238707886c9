#include "replayer/analysis/verify/promotions.h"

#include <ATen/ops/scalar_tensor.h>

#include "pytorch/ops/accuracy.h"
#include "replayer/analysis/verify/cases.h"
#include "replayer/engine/kernel.h"

namespace torchrepro::analysis {
namespace {

// Returns the narrowest floating-point dtype that the op may compute in. An op with only integer
// tensors converts them to the default dtype, as `cos` or a comparison with 0.5 does.
DType promoted_dtype(const Op& op) {
  std::optional<DType> narrowest;
  for_each_view_in_op(op, [&](const View& view) {
    if (info(view.dtype).kind != NumberKind::kFloat || info(view.dtype).size < 2) return;
    if (!narrowest || info(view.dtype).size < info(*narrowest).size) narrowest = view.dtype;
  });
  return narrowest.value_or(op.default_dtype);
}

double rounded_to(double number, DType dtype) {
  return at::scalar_tensor(number, at::kDouble)
      .to(static_cast<c10::ScalarType>(dtype))
      .item<double>();
}

// Returns true if the parameter is a Scalar or a Tensor. An integer in any other parameter is a
// size, a dimension or an option, and is not rounded.
bool takes_operand(const c10::FunctionSchema& schema, const std::string& parameter) {
  const auto index = schema.argumentIndexWithName(parameter);
  if (!index) return false;
  auto type = schema.arguments()[*index].type();
  while (!type->containedTypes().empty() && type->kind() != c10::TypeKind::NumberType)
    type = type->containedType(0);
  return type->kind() == c10::TypeKind::NumberType || type->kind() == c10::TypeKind::TensorType;
}

void round_numbers(Value& value, DType dtype, bool integers_too) {
  if (auto* real = value.as<double>()) {
    *real = rounded_to(*real, dtype);
  } else if (const auto* whole = value.as<int64_t>(); whole != nullptr && integers_too) {
    const auto exact = static_cast<double>(*whole);
    if (const double rounded = rounded_to(exact, dtype); rounded != exact) value = {rounded};
  } else if (auto* list = value.as<Value::List>()) {
    for (Value& item : *list) round_numbers(item, dtype, integers_too);
  }
}

void round_operands(const Operator& recorded, Op& op, DType dtype) {
  const auto handle = replayer::find_op(recorded);
  for (size_t i = 0; i < op.arguments.size(); ++i)
    round_numbers(op.arguments[i], dtype,
                  takes_operand(handle.schema(), recorded.parameters[i].name));
  for (auto& [kind, view, bytes] : op.snapshots) {
    const NumberKind numbers = info(view.dtype).kind;
    const bool is_converted = numbers == NumberKind::kInteger
                                  ? handle.hasTag(at::Tag::pointwise)
                                  : numbers == NumberKind::kFloat && view.sizes.empty();
    if (!is_converted || bytes.empty()) continue;
    const auto values =
        replayer::host_tensor(bytes, view.dtype, {bytes.size() / info(view.dtype).size});
    bytes = blob_of(values.to(static_cast<c10::ScalarType>(dtype)).to(values.scalar_type()));
  }
}

}  // namespace

std::vector<Capture> with_promoted_operands(const Capture& ops) {
  std::vector<Capture> cases;
  for (const bool to_float32 : {false, true}) {
    Capture rounded = ops;
    bool differs = false;
    for (Op& op : rounded.ops) {
      const DType dtype = promoted_dtype(op);
      // A resize's scale factor is not an operand, and must stay consistent with the output size.
      if (dtype == DType::kFloat64 || ops::accuracy_of(operator_of(ops, op)).computes_positions)
        continue;
      differs |= !to_float32 || dtype != DType::kFloat32;
      round_operands(operator_of(ops, op), op, to_float32 ? DType::kFloat32 : dtype);
    }
    if (differs) cases.push_back(std::move(rounded));
  }
  return cases;
}

}  // namespace torchrepro::analysis
