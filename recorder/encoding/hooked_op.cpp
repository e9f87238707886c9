#include "recorder/encoding/hooked_op.h"

#include <algorithm>

#include "pytorch/ops/accuracy.h"
#include "pytorch/ops/checks.h"
#include "pytorch/ops/describe.h"
#include "pytorch/ops/moves.h"
#include "pytorch/ops/names.h"

namespace torchrepro::recorder {
namespace {

HookedOp with_parameters(uint32_t id, Operator description) {
  HookedOp op{.id = id, .effect = description.effect, .description = std::move(description)};
  for (const auto& [name, access] : op.description.parameters) {
    op.parameters.push_back({.access = access,
                             .is_random_switch = ops::is_random_switch(name),
                             .is_weight = name == "weight"});
    op.has_writes |= writes(access);
  }
  return op;
}

}  // namespace

HookedOp describe_hooked(const c10::OperatorHandle& handle) {
  static uint32_t last_id = kLastOwnOp;
  HookedOp op = with_parameters(++last_id, ops::describe(handle));
  const Operator& description = op.description;
  op.result_count = handle.schema().returns().size();
  for (const auto* check : ops::checks_of(description)) {
    if (!check->is_saved) continue;
    op.parameters[find_parameter(description, check->operand).value()].is_saved = true;
    op.has_checks = true;
  }
  op.takes_device = std::ranges::any_of(handle.schema().arguments(), [](const c10::Argument& one) {
    return c10::DeviceObjType::get()->isSubtypeOf(*one.type());
  });
  op.may_multiply_matrices =
      op.effect == Effect::kExternal || ops::accuracy_of(description).tf32 == kTf32Matmul;
  op.resizes = ops::is_resize(description.name);
  op.collective = ops::collective_named(description.name);
  op.loss = ops::loss_op_of(description);
  op.is_plain_view = op.effect == Effect::kView && !op.has_checks && !op.has_writes &&
                     op.loss.role == ops::LossRole::kNone;
  op.precedes_numpy = ops::precedes_numpy(description.name);
  if (op.effect == Effect::kCompute) op.non_blocking = find_parameter(description, "non_blocking");
  op.may_draw = op.effect == Effect::kCompute && ops::may_draw_random(handle);
  if (const auto* move = ops::move_of(description); move != nullptr && move->whole_copy)
    op.copied = find_parameter(description, move->sources[0]);
  return op;
}

HookedOp describe_own(OwnOpId id, Operator description, std::optional<size_t> is_saved) {
  HookedOp op = with_parameters(id, std::move(description));
  if (is_saved) op.parameters[*is_saved].is_saved = op.has_checks = true;
  return op;
}

}  // namespace torchrepro::recorder
